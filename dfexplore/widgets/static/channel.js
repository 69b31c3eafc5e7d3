// The conversation with Python: actions go out, and HTML for changed regions comes back.

const REFRESH_MS = 150;

export class Channel {
  /** `onMessage` gets every answer; `onBusy` is told whether an answer is awaited. */
  constructor(model, onMessage, onBusy) {
    this.model = model;
    this.view = Math.random().toString(36).slice(2);
    this.awaited = 0;
    this.queued = null;
    this.isOutdated = false;
    this.onBusy = onBusy;
    this.listener = (message, buffers) => {
      const mine = message.view === this.view;
      if (mine) this.awaited -= 1;
      if (!this.busy) this.#flush();
      if (message.outdated) this.isOutdated = true;
      else onMessage(message, buffers, mine);
      if (this.isOutdated && !this.busy) this.#refreshSoon();
      onBusy(this.busy);
    };
    model.on("msg:custom", this.listener);
  }

  get busy() {
    return this.awaited > 0;
  }

  send(action, args = {}, buffers = []) {
    this.#flush();
    this.awaited += 1;
    this.onBusy(true);
    this.model.send({ view: this.view, action, args }, undefined, buffers);
  }

  /** For typing and dragging: while Python is busy, only the latest value is kept. */
  sendLatest(action, args) {
    if (this.queued && this.queued[0] !== action) this.#flush();
    if (this.busy) this.queued = [action, args];
    else this.send(action, args);
  }

  close() {
    this.model.off("msg:custom", this.listener);
    this.model.send({ view: this.view, action: "leave" });
  }

  /** A job reports often; redrawing at each report would take the time from the job. */
  #refreshSoon() {
    this.isOutdated = false;
    const wait = (this.refreshedAt ?? -Infinity) + REFRESH_MS - performance.now();
    setTimeout(() => {
      this.refreshedAt = performance.now();
      this.send("refresh");
    }, Math.max(0, wait));
  }

  #flush() {
    const queued = this.queued;
    this.queued = null;
    if (queued) this.send(...queued);
  }
}
