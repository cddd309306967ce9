// Reads and writes a video's boxes and clicks. The list holds them as --box and --click take them.

/** @typedef {{frame: number, object: number, values: number[], isOff: boolean}} Prompt Four values are a box, and two a click. */

/** @param {Row} row @returns {Prompt[]} */
export function promptsOf(row) {
  return [...(row.cells.prompts ?? "").matchAll(/(\d+):(\d+)=([\d.,]*\d)(,off)?/g)].map(
    ([, frame, object, values, off]) => ({
      frame: Number(frame),
      object: Number(object),
      values: values.split(",").map(Number),
      isOff: Boolean(off),
    }),
  );
}

/** @param {Row} row @param {Prompt[]} prompts @returns {Row} */
export function withPrompts(row, prompts) {
  const { prompts: _, ...others } = row.cells;
  const text = prompts
    .map(({ frame, object, values, isOff }) => `${frame}:${object}=${values.join(",")}${isOff ? ",off" : ""}`)
    .join(" ");
  return { ...row, cells: text ? { ...others, prompts: text } : others };
}
