// The build puts this after wasm-bindgen's code in worker.js. The first message is the compiled module.
/* global wasm_bindgen */

onmessage = ({ data: module }) => {
  wasm_bindgen.initSync({ module });
  const service = new wasm_bindgen.Service();
  /** @param {number} progress */
  const onProgress = (progress) => postMessage({ progress });

  onmessage = ({ data: { method, values } }) => {
    try {
      postMessage({ result: service[method](...values, onProgress) });
    } catch (error) {
      // A refusal is a string. After anything else, such as running out of memory, the worker cannot go on.
      if (typeof error !== "string") throw error;
      postMessage({ error });
    }
  };
};
