// Render the images that a finding refers to.

import { joinClasses, formatCount, html, formatNumber } from "./dom.js";
import { computeArea, getContextRegion } from "./geometry.js";
import { renderCrop, renderShape, renderPhoto } from "./picture.js";
import { getFlaggedObjects, findOwnerPhoto } from "./remedies.js";
import { buildHash } from "./routes.js";
import { getClassColour } from "./status.js";

const FLAGGED_COLOUR = "#e5261f";
const PREDICTION_COLOUR = "#0b74de";

export function renderEvidence(finding, choice, onChoose) {
  const { photos, predicted, remedy, examples } = finding;
  if (examples.length) return html("div", { class: "examples" }, examples.map(renderClassExamples));
  const [owner, objects] = [findOwnerPhoto(finding), getFlaggedObjects(finding).filter(Boolean)];
  const maxSide = photos.length > 4 ? 480 : 960;
  const [, parts, holes] = finding.polygon ?? [];
  const renderPrediction = () =>
    predicted &&
    renderShape(
      { box: predicted[0], label: predicted[1], parts, holes },
      "dashed",
      PREDICTION_COLOUR
    );
  const othersStyle = objects.length || predicted || photos.length > 4 ? "faint" : "thin";
  const renderOverlays = (photo, highlighted = objects) => [
    photo.objects.map((object) => !objects.includes(object) && renderShape(object, othersStyle)),
    photo === owner && [
      highlighted.map((object) => renderShape(object, "strong", FLAGGED_COLOUR)),
      renderPrediction()
    ],
  ];
  const buildChoiceProps = (index) => ({
    class: joinClasses({ choosable: true, chosen: index === choice }),
    onclick: () => onChoose(index),
  });
  const renderKeyHint = (index) => html("kbd", {}, `${index + 1}`);

  const panels = photos.map((photo, index) =>
    html(
      "figure",
      photos.length > 1 ? buildChoiceProps(index) : {},
      renderPhoto(photo, maxSide, renderOverlays(photo)),
      renderCaption(
        photo,
        photos.length > 1 && renderKeyHint(index),
        remedy === "keep-photo" && index === finding.best,
      ),
    ),
  );
  if (objects.length || predicted) {
    const region = getContextRegion(objects[0]?.box ?? predicted[0], owner);
    const renderCloseUp = (highlighted, index) =>
      html(
        "figure",
        remedy === "keep-object" ? buildChoiceProps(index) : {},
        renderPhoto(owner, maxSide, renderOverlays(owner, highlighted), region),
        html(
          "figcaption",
          {},
          remedy === "keep-object" && renderKeyHint(index),
          highlighted.map((object) =>
            renderLegend(FLAGGED_COLOUR, `${object.label}, ${formatSize(object)}`)
          ),
          predicted && renderLegend(PREDICTION_COLOUR, `model: ${predicted[1]}`),
        ),
      );
    const closeUps = (remedy === "keep-object" ? objects.map((object) => [object]) : [objects]).map(
      renderCloseUp,
    );
    const isZoomed = computeArea(region) < (owner.width * owner.height) / 2;
    if (isZoomed) panels.unshift(...closeUps);
    else if (photos.length === 1) panels.splice(0, 1, ...closeUps);
  }
  const columns =
    panels.length <= 3 ? panels.length : panels.length === 4 ? 2 : panels.length <= 6 ? 3 : 4;
  return html("div", { class: "evidence", "--columns": columns }, panels);
}

function renderClassExamples({ label, splits, total, items, photos }) {
  const renderSplitCount = ([split, objectCount]) =>
    html(
      "div",
      {},
      html("dt", {}, split === "all" ? "objects" : `in ${split}`),
      html("dd", {}, formatNumber(objectCount)),
    );
  const renderExample = ({ photo, object }) =>
    renderCrop(
      photos[photo],
      photos[photo].objects.find(({ id }) => id === object),
    );
  return html(
    "section",
    {},
    html(
      "h3",
      {},
      renderLegend(getClassColour(label), label),
      total > 0 &&
        html("a", { href: buildHash("objects", { label }) }, `See all ${formatNumber(total)}`),
    ),
    html("dl", { class: "figures" }, Object.entries(splits).map(renderSplitCount)),
    html("div", { class: "gallery" }, items.map(renderExample)),
  );
}

const renderLegend = (colour, text) =>
  html("span", { class: "swatched", "--colour": colour }, text);

const formatSize = ({ kind, box: [x1, y1, x2, y2] }) =>
  `${kind} of ${Math.round(x2 - x1)} × ${Math.round(y2 - y1)} px`;

const renderCaption = (photo, keyHint, isBest) =>
  html(
    "figcaption",
    {},
    keyHint,
    photo.split !== "all" && html("span", { class: "badge note" }, photo.split),
    isBest && html("span", { class: "badge good" }, "best"),
    html("span", {}, `${photo.width} × ${photo.height}`),
    !photo.aside && html("span", {}, formatCount(photo.objects.length, "object")),
    html("span", { class: "file", title: photo.origin || photo.file }, photo.name),
  );
