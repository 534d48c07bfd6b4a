// The lints for the console's script. ESLint itself is installed with the TypeScript client.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../../clients/typescript/", import.meta.url));
const browserGlobals =
  "AbortSignal DOMParser HTMLDetailsElement addEventListener document fetch getSelection " +
  "location navigator print setTimeout";

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: {
      globals: Object.fromEntries(browserGlobals.split(" ").map((name) => [name, "readonly"])),
    },
  },
];
