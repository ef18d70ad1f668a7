/** A worker that holds one recording, behind promises. */

/**
 * @typedef {object} Program What a worker runs. Compiled once, it serves any number of them.
 * @property {string} script
 * @property {WebAssembly.Module} module
 */

const EXHAUSTED =
  "the reader stopped, perhaps because the file needs more memory than a browser gives. `highwater report` has no such limit.";
const NOT_STARTED = "the reader could not be loaded. Check that the site that serves the viewer still answers.";

/**
 * @param {(name: string) => Promise<string>} addressOf Tells where one of the site's files is.
 * @returns {Promise<Program>}
 */
export async function loadProgram(addressOf) {
  const response = await fetch(await addressOf("worker_bg.wasm"));
  return { script: await addressOf("worker.js"), module: await WebAssembly.compile(await response.arrayBuffer()) };
}

export class Engine {
  /** @type {(share: number) => void} */
  onProgress = () => {};
  #closing = new AbortController();
  /** @type {Promise<Worker>} */
  #worker;
  /**
   * The calls that have no answer yet. A worker answers them in order.
   * @type {{resolve: (result: unknown) => void, reject: (reason: unknown) => void}[]}
   */
  #waiting = [];

  /** @param {Promise<Program>} program */
  constructor(program) {
    this.#worker = program.then(({ script, module }) => {
      const worker = new Worker(script);
      worker.onmessage = ({ data }) => {
        if ("progress" in data) this.onProgress(data.progress);
        else if ("error" in data) this.#waiting.shift()?.reject(new Error(data.error));
        else this.#waiting.shift()?.resolve(data.result);
      };
      worker.onerror = (event) => {
        event.preventDefault();
        // A script that cannot be fetched gives a plain event, and a failure while it runs an ErrorEvent.
        this.close(new Error(event instanceof ErrorEvent ? EXHAUSTED : NOT_STARTED));
      };
      worker.postMessage(module);
      return worker;
    });
  }

  /** @returns {AbortSignal} Aborts when the engine is closed. */
  get signal() {
    return this.#closing.signal;
  }

  /**
   * @param {string} method One of `Service`'s, in web/src/bin/worker.rs.
   * @param {unknown[]} values
   * @returns {Promise<unknown>}
   */
  async call(method, values) {
    const worker = await this.#worker;
    this.signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      worker.postMessage({ method, values });
      this.#waiting.push({ resolve, reject });
    });
  }

  /** @param {unknown} [reason] What the calls that are still out, and all later ones, fail with. */
  close(reason = new Error("the recording is closed")) {
    this.#closing.abort(reason);
    for (const { reject } of this.#waiting.splice(0)) reject(reason);
    // A worker that never started has nothing to end.
    this.#worker.then((worker) => worker.terminate(), () => {});
  }
}
