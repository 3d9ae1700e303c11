// The row of filters above a grid.

import { createButton, html, formatNumber, createSelect } from "./dom.js";
import { status } from "./status.js";

export const FILTERS = ["label", "split", "source", "scene", "size", "finding", "state", "name"];

const SIZES = [
  ["-16", "Under 16 px"],
  ["16-32", "16 to 32 px"],
  ["32-96", "32 to 96 px"],
  ["96-256", "96 to 256 px"],
  ["256-", "Over 256 px"],
];

export const extractFilter = (params) =>
  Object.fromEntries(FILTERS.map((name) => [name, params[name]]));

export function renderFilterBar(params, onChange) {
  const renderSelect = (name, label, anyText, options) =>
    createSelect(label, [["", anyText], ...options], params[name] ?? "", (value) =>
      onChange({ [name]: value }),
    );
  const listFacetOptions = (name) =>
    Object.entries(status.facets?.[name] ?? {}).map(([value, photoCount]) => [
      value,
      `${name === "split" && value === "all" ? "not split" : value} (${formatNumber(photoCount)})`,
    ]);
  const renderInput = (name, placeholder, properties) =>
    html("input", {
      name,
      placeholder,
      "aria-label": placeholder,
      value: params[name],
      class: params[name] && "set",
      onchange: ({ target }) =>
        target.reportValidity() && onChange({ [name]: target.value.trim() }),
      ...properties,
    });
  const kinds = new Map(status.sections.map(({ kind, title }) => [kind, title]));
  if (params.finding && !kinds.has(params.finding)) kinds.set(params.finding, "The chosen finding");
  const emptyFilter = Object.fromEntries(FILTERS.map((name) => [name, ""]));
  return [
    renderSelect(
      "label",
      "Class",
      "Any class",
      status.classes.map((name) => [name, name]),
    ),
    renderSelect("split", "Split", "Any split", listFacetOptions("split")),
    renderSelect("source", "Source", "Any source", listFacetOptions("source")),
    renderSelect("size", "Size", "Any size", SIZES),
    renderSelect("finding", "Finding", "Any finding, or none", [...kinds]),
    renderSelect("state", "Labels", "Any labels", [
      ["background", "No objects"],
      ["guessed", "Unchecked guesses"],
    ]),
    renderInput("scene", "Scene", { type: "number", min: 1 }),
    renderInput("name", "Name", { type: "search" }),
    FILTERS.some((name) => params[name]) &&
      createButton("Clear", "", () => onChange(emptyFilter), { class: "plain" }),
  ];
}
