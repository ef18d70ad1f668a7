/** The part of wasm-bindgen's code in worker.js that worker-start.js uses. */
declare const wasm_bindgen: {
  initSync(options: { module: WebAssembly.Module }): void;
  Service: new () => Record<string, (...values: unknown[]) => unknown>;
};
