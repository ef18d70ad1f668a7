/** Starts the page, from a site or from the one file that `highwater view -o` writes. */

const UNREACHABLE = "the server does not answer; is `highwater view` still running?";
const BROKEN_OFF = "the download broke off, or the browser has no room for it";
/** The server answers with this if a file has been replaced by one that is no recording. */
const REPLACED_STATUS = 409;
const isPacked = document.querySelector("script[data-name]") !== null;

/**
 * @param {string} name
 * @returns {Promise<string>} Where one of the site's files can be fetched or imported from.
 */
async function addressOf(name) {
  const packed = document.querySelector(`script[data-name="${name}"]`);
  if (!packed) return new URL(name, location.href).href;
  const zipped = await (await fetch(`data:;base64,${packed.textContent}`)).blob();
  const headers = { "Content-Type": name.endsWith(".wasm") ? "application/wasm" : "text/javascript" };
  const unzipped = new Response(zipped.stream().pipeThrough(new DecompressionStream("gzip")), { headers });
  return URL.createObjectURL(await unzipped.blob());
}

/**
 * @param {string} name
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
async function request(name, options) {
  const response = await fetch(await addressOf(name), options).catch(() => null);
  if (response?.status === REPLACED_STATUS) throw new Error(await response.text());
  if (!response?.ok) throw new Error(UNREACHABLE);
  return response;
}

/**
 * @param {string} address
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<{file: File, version: string | null}>} This is `LoadedFile` in web/src/page/host.rs.
 */
async function loadFile(address, name, signal) {
  const response = await request(address, { signal });
  const contents = await response.blob().catch(() => Promise.reject(new Error(BROKEN_OFF)));
  return { file: new File([contents], name), version: response.headers.get("ETag") };
}

/**
 * @param {string} address
 * @param {string} version What it was when it was loaded.
 * @returns {Promise<boolean>} A server that has stopped cannot tell, which counts as no change.
 */
async function hasServedFileChanged(address, version) {
  const response = await fetch(await addressOf(address), { method: "HEAD" }).catch(() => null);
  if (response?.ok) return response.headers.get("ETag") !== version;
  return response?.status === REPLACED_STATUS;
}

/**
 * @param {File} file
 * @returns {Promise<boolean>} A browser refuses to read a file that has changed since it was chosen.
 */
async function hasLocalFileChanged(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
    return false;
  } catch {
    return true;
  }
}

/**
 * @param {string} name
 * @returns {Promise<string>} The address of a copy in memory, so that workers start even if the server has stopped.
 */
async function addressOfCopy(name) {
  if (isPacked || !name.endsWith(".js")) return addressOf(name);
  const script = await (await request(name)).text();
  return URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
}

/** @returns {Promise<string[][]>} The names of the files that the command was given, in groups that may join. */
async function listServedFiles() {
  // On a static host there are no files, and none is asked for.
  if (!isPacked && location.search !== "?served") return [];
  return (await request("files")).json();
}

/** @type {typeof import("./engine.js")} */
const { Engine, loadProgram } = await import(await addressOf("engine.js"));
const program = loadProgram(addressOfCopy);
const page = await import(await addressOf("page.js"));
await page.default({ module_or_path: await addressOf("page_bg.wasm") });

// This is `Host` in web/src/page/host.rs.
page.show({
  hasExamples: !isPacked,
  engine: () => new Engine(program),
  served: listServedFiles,
  /** @type {(address: string, name: string, engine: InstanceType<typeof Engine>) => ReturnType<typeof loadFile>} */
  load: (address, name, engine) => loadFile(address, name, engine.signal),
  hasServedFileChanged,
  hasLocalFileChanged,
  /** @type {(text: string) => Promise<void>} */
  copy: async (text) => navigator.clipboard.writeText(text),
  /** @type {(name: string, text: string) => void} */
  download: (name, text) => {
    const href = URL.createObjectURL(new Blob([text]));
    Object.assign(document.createElement("a"), { href, download: name }).click();
  },
});

export {};
