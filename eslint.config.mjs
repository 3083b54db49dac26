import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".venv*/", "sample_reports/"] },
  {
    files: ["static/**/*.js"],
    languageOptions: { sourceType: "script", globals: { ...globals.browser, RG: "readonly" } },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: "error",
      "no-eval": "error",
      "no-implicit-globals": ["error", { lexicalBindings: true }],
      "no-var": "error",
      "prefer-const": "error",
      // Text from an input must never be parsed as markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
];
