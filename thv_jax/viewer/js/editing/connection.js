// The connection to the server. It sends edits one at a time, and polls for changes made elsewhere.
const POLL_MS = 1000;
const UNREACHABLE = "thv review does not answer. If it has stopped, start it again and open its new address.";

export class Connection {
  /** The number of edits that await a response. */
  pendingCount = 0;
  isDisconnected = false;
  files = {};
  /** Asynchronous jobs, which run one at a time. */
  #queue = [];
  #isRunning = false;
  /** While a deferred action runs, the jobs that it enqueues, which take its position in the queue. */
  #deferredJobs = null;

  /** `reportError` is called with the reason whenever an edit is not saved. */
  constructor(viewer, { version, prediction_digest: predictionDigest, undo, redo }, reportError) {
    Object.assign(this, { viewer, version, prediction_digest: predictionDigest, undo, redo, reportError });
    setInterval(() => document.hidden || this.#isRunning || this.#enqueueJob(() => this.#pollChanges()), POLL_MS);
    addEventListener("beforeunload", (event) => this.pendingCount && event.preventDefault());
  }

  /** Resolves to whether the edit was saved. Its draft stays visible until then. */
  sendEdit(edit) {
    const { viewer } = this, { draft } = viewer;
    this.pendingCount += 1;
    viewer.playing = false;
    viewer.invalidate("image");
    return this.#enqueueJob(async () => {
      const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(edit) };
      const error = await this.#fetchChanges("edits", options);
      this.reportError(error && this.isDisconnected ? `That edit may not have been saved. ${error}` : error);
      if (error) await this.#pollChanges();
      this.pendingCount -= 1;
      if (viewer.draft === draft) viewer.draft = null;
      viewer.invalidate("case");
      return !error;
    });
  }

  /** Runs `action` once the pending edits complete. The edits that it sends precede any later edit. */
  deferAction(action) {
    if (!this.pendingCount) return action();
    this.pendingCount += 1;
    this.#enqueueJob(() => {
      this.#deferredJobs = [];
      try {
        action();
      } finally {
        this.#queue.unshift(...this.#deferredJobs);
        this.#deferredJobs = null;
        this.pendingCount -= 1;
        this.viewer.invalidate("image");
      }
    });
  }

  #enqueueJob(job) {
    const { promise, resolve, reject } = Promise.withResolvers();
    (this.#deferredJobs ?? this.#queue).push(() => Promise.resolve().then(job).then(resolve, reject));
    if (!this.#isRunning) this.#runQueue();
    return promise;
  }

  async #runQueue() {
    this.#isRunning = true;
    while (this.#queue.length) await this.#queue.shift()();
    this.#isRunning = false;
  }

  async #pollChanges() {
    const serialiseStatus = () => JSON.stringify([this.isDisconnected, this.files]), before = serialiseStatus();
    await this.#fetchChanges("changes");
    if (serialiseStatus() !== before) this.viewer.invalidate("image");
  }

  /** Sends a request, and applies the changes in the response. Returns an error message, or "". */
  async #fetchChanges(path, options) {
    let response;
    try {
      response = await (await fetch(`${path}?version=${this.version}`, options)).json();
    } catch {
      this.isDisconnected = true;
      return UNREACHABLE;
    }
    this.isDisconnected = false;
    if (response.error) return response.error;
    Object.assign(this, { files: response.files, version: response.version });
    if (!response.case) return "";
    if (response.prediction_digest !== this.prediction_digest) location.reload(); // the case was segmented again, so its images are outdated
    Object.assign(this, { undo: response.undo, redo: response.redo });
    Object.assign(this.viewer.frames, response.frames);
    this.viewer.case = response.case;
    this.viewer.invalidate("case");
    return "";
  }
}
