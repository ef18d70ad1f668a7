import { createRequire } from "node:module";

// The packages are in the tool cache, which NODE_PATH names.
const require = createRequire(import.meta.url);
const { browser, worker } = require("globals");

export default [require("@eslint/js").configs.recommended, { languageOptions: { globals: { ...browser, ...worker } } }];
