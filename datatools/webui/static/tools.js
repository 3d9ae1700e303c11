// The editor's side panel: tools, classes and shortcuts.

import { createButton, joinClasses, formatCount, setChildren, html } from "./dom.js";
import { getClassColour } from "./status.js";

export const TOOLS = [
  ["select", "Select", "v"],
  ["box", "Box", "b"],
  ["polygon", "Polygon", "p"],
];
const SHORTCUTS = {
  select: [
    ["Click", "select; again for the one beneath"],
    ["Drag", "move the selected object, or pan"],
    ["Alt click", "remove a polygon's point"],
  ],
  box: [
    ["Drag", "draw a box"],
    ["Right drag", "pan"],
  ],
  polygon: [
    ["Click", "add a point"],
    ["Enter", "close the polygon"],
    ["Drag", "pan"],
  ],
  always: [
    ["Wheel", "zoom; also + and −"],
    ["F", "fit the photo or the object"],
    ["N", "next object"],
    ["H", "hide the labels"],
    ["Del", "delete the object"],
    ["Ctrl Z", "undo; with Shift, redo"],
  ],
};

export function drawTools(editor) {
  const { draft, selected, panel } = editor;
  const { base } = draft;
  const shapesByLabel = Map.groupBy(draft.shapes, ({ label }) => label);
  const activeLabel = selected?.label ?? editor.label;
  const renderClassRow = (label, index) =>
    createButton(
      [
        html("span", { class: "swatched file", "--colour": getClassColour(label) }, label),
        html("span", { class: "muted" }, `${shapesByLabel.get(label)?.length ?? ""}`),
      ],
      index < 9 && `${index + 1}`,
      () => editor.setLabel(label),
      { class: joinClasses({ current: label === activeLabel }), title: label },
    );
  const scrollTop = panel.querySelector(".labels")?.scrollTop ?? 0;
  setChildren(
    panel,
    html(
      "div",
      { class: "switch" },
      TOOLS.map(([tool, title, letter]) =>
        createButton(title, letter.toUpperCase(), () => editor.setTool(tool), {
          class: joinClasses({ current: tool === editor.tool }),
        }),
      ),
    ),
    html(
      "h3",
      {},
      selected
        ? `Class of this ${selected.kind === "rotated" ? "turned box" : selected.kind}`
        : "Class of new objects",
    ),
    html("div", { class: "labels" }, editor.labels.map(renderClassRow)),
    html("input", {
      placeholder: "New class",
      "aria-label": "New class",
      onkeydown: ({ key, target }) => key === "Enter" && editor.addClass(target),
    }),
    html("h3", {}, "Shortcuts"),
    html(
      "dl",
      { class: "shortcuts" },
      [...SHORTCUTS[editor.tool], ...SHORTCUTS.always].map(([keys, description]) => [
        html("dt", {}, html("kbd", {}, keys)),
        html("dd", {}, description),
      ]),
    ),
    html(
      "p",
      { class: "muted" },
      `${base.width} × ${base.height} px, ${formatCount(draft.shapes.length, "object")}`,
      base.origin && [html("br"), `From ${base.origin}`],
    ),
  );
  panel.querySelector(".labels").scrollTop = scrollTop;
}
