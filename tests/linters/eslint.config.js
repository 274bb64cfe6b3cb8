import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["target/", "protocol/clients/node/dist/", "protocol/clients/node/src/interface.ts"] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts"] })),
  { languageOptions: { globals: globals.browser } },
  { files: ["protocol/clients/node/**", "tests/desktop/**"], languageOptions: { globals: globals.node } },
];
