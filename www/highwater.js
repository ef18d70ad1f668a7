/** Highwater's analyses in a browser. Each answer is the JSON that the command of the same name prints. */

import { Engine, loadProgram } from "./engine.js";

/**
 * @typedef {object} Source What a recording is read from.
 * @property {File[]} files
 * @property {Record<string, number>} dims
 */

/** @type {ReturnType<typeof loadProgram> | undefined} */
let program;

/**
 * What `job` and `predict` need of an open recording, which is no part of its interface.
 * @type {WeakMap<Recording, {engine: Engine, source: Source}>}
 */
const internals = new WeakMap();

/** @returns {Engine} */
function startEngine() {
  program ??= loadProgram(async (name) => new URL(name, import.meta.url).href);
  return new Engine(program);
}

/**
 * @template T
 * @param {AbortSignal | undefined} signal
 * @param {(engine: Engine) => Promise<T>} work Runs on a new engine, which is closed afterwards.
 * @returns {Promise<T>}
 */
async function withEngine(signal, work) {
  signal?.throwIfAborted();
  const engine = startEngine();
  const cancel = () => engine.close(signal?.reason);
  signal?.addEventListener("abort", cancel);
  try {
    return await work(engine);
  } finally {
    signal?.removeEventListener("abort", cancel);
    engine.close();
  }
}

/**
 * @param {string} caller
 * @param {unknown} files
 * @returns {File[]}
 */
function listOfFiles(caller, files) {
  const list = [files].flat();
  if (!list.every((file) => file instanceof File)) throw new TypeError(`${caller} takes a File, or an array of them`);
  return list;
}

/**
 * @param {Engine} engine
 * @param {"open" | "add_sample"} method
 * @param {Source} source
 */
async function readOneRecording(engine, method, { files, dims }) {
  const names = /** @type {string[]} */ (await engine.call(method, [files, dims, 0]));
  if (names.length !== 1) throw new Error(`these files make ${names.length} recordings; open each on its own`);
}

/**
 * Reads a recording in a worker of its own.
 *
 * @param {File | File[]} files One file, or several that join into one recording.
 * @param {object} [options]
 * @param {Record<string, number>} [options.dims] The sizes of an ONNX model's dimensions.
 * @param {(share: number) => void} [options.onProgress] Is told how much has been read, from 0 to 1.
 * @param {AbortSignal} [options.signal] Cancels the reading.
 * @returns {Promise<Recording>}
 */
export async function open(files, { dims = {}, onProgress = () => {}, signal } = {}) {
  signal?.throwIfAborted();
  const source = { files: listOfFiles("open", files), dims };
  const engine = startEngine();
  const cancel = () => engine.close(signal?.reason);
  engine.onProgress = onProgress;
  signal?.addEventListener("abort", cancel);
  try {
    await readOneRecording(engine, "open", source);
    const recording = new Recording(engine);
    internals.set(recording, { engine, source });
    return recording;
  } catch (error) {
    engine.close();
    throw error;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

/**
 * Compares the ranks of a job. Files are read one rank at a time and not kept, so there may be any number.
 *
 * @param {Iterable<Recording | File | File[]>} ranks
 * @param {{signal?: AbortSignal}} [options]
 * @returns {Promise<object | null>} The `job` of `highwater report --json`, which is null for fewer than two ranks.
 */
export async function job(ranks, { signal } = {}) {
  /** @type {unknown[]} */
  const parts = [];
  for (const rank of ranks) parts.push(await jobPartOf(rank, signal));
  return /** @type {object | null} */ (await withEngine(signal, (engine) => engine.call("job", [parts])));
}

/**
 * @param {Recording | File | File[]} rank
 * @param {AbortSignal | undefined} signal
 * @returns {Promise<unknown>}
 */
async function jobPartOf(rank, signal) {
  const known = rank instanceof Recording ? internals.get(rank) : undefined;
  if (known) return known.engine.call("job_part", []);
  return withEngine(signal, async (engine) => {
    await readOneRecording(engine, "open", { files: listOfFiles("job", rank), dims: {} });
    return engine.call("job_part", []);
  });
}

/**
 * Predicts the peak at a batch size, or the largest batch that fits in a capacity. One worker must hold all the
 * samples, so an open recording's files are read again.
 *
 * @param {Record<number, Recording | File | File[]>} samples Each recording under the batch size that it was made with.
 * @param {{batch?: number, capacity?: string | number, device?: string, signal?: AbortSignal}} [options]
 * @returns {Promise<object>}
 */
export async function predict(samples, { batch, capacity, device, signal } = {}) {
  const sizes = Object.keys(samples);
  const options = { sizes, batch: batch?.toString(), capacity: capacity?.toString(), device: device?.toString() };
  return withEngine(signal, async (engine) => {
    for (const sample of Object.values(samples)) {
      const known = sample instanceof Recording ? internals.get(sample) : undefined;
      const source = known?.source ?? { files: listOfFiles("predict", sample), dims: {} };
      await readOneRecording(engine, "add_sample", source);
    }
    return /** @type {object} */ (await engine.call("predict", [options]));
  });
}

class Recording {
  #engine;

  /** @param {Engine} engine */
  constructor(engine) {
    this.#engine = engine;
  }

  /** @returns {Promise<object>} */
  report() {
    return this.#ask("report", []);
  }

  /**
   * @param {{capacity?: string | number, device?: string}} [options] The capacity is in bytes, or as in "24GiB".
   * @returns {Promise<object>}
   */
  fit({ capacity, device } = {}) {
    return this.#ask("fit", [{ capacity: capacity?.toString(), device: device?.toString() }]);
  }

  /**
   * @param {{allocator?: string, conf?: string, capacity?: string | number, device?: string}} [options]
   * @returns {Promise<object>} The same requests through another allocator: "highwater", "pytorch" or "bfc".
   */
  replay({ allocator, conf, capacity, device } = {}) {
    return this.#ask("replay", [{ allocator, conf, capacity: capacity?.toString(), device: device?.toString() }]);
  }

  /**
   * @param {Recording} newer
   * @param {{device?: string, maxGrowth?: string}} [options] The limit on the peak's growth is as in "5%" or "200MiB".
   * @returns {Promise<object>} What changed from this recording to the newer one.
   */
  async diff(newer, { device, maxGrowth } = {}) {
    const options = { device: device?.toString(), maxGrowth: maxGrowth?.toString() };
    // Each recording has a worker of its own, so what is needed of the newer one is carried over to this one's.
    const tally = await newer.#ask("tally", [options]);
    return this.#ask("diff_to", [tally, options]);
  }

  /** Frees the recording's memory. */
  close() {
    this.#engine.close();
  }

  /**
   * @param {string} method
   * @param {unknown[]} values
   * @returns {Promise<object>}
   */
  async #ask(method, values) {
    return /** @type {object} */ (await this.#engine.call(method, values));
  }
}
