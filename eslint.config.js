import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".*/", "build/", "demo/"] },
  {
    files: ["thv_jax/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: ["error", "smart"],
      "no-var": "error",
      "prefer-const": "error",
      "max-len": ["error", 150],
      "max-lines": ["error", 150], // a module has one job
      // What a user has typed must stay text.
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))],
    },
  },
];
