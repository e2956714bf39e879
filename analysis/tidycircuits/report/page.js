"use strict";

/** The text of what `packed` in files.py wrote. */
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(inflated).text();
}

function saveLink(file, href) {
  Object.assign(document.createElement("a"), { download: file, href }).click();
}

function saveText(file, text) {
  saveLink(file, URL.createObjectURL(new Blob([text], { type: "application/octet-stream" })));
}

/** A link into the appendix opens the part that holds its target. */
function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  const part = target?.closest("details");
  if (part && !part.open) {
    part.open = true;
    target.scrollIntoView();
  }
}

const contents = document.querySelector("nav details");

document.addEventListener("click", async (event) => {
  if (!event.target.closest("nav summary")) contents.open = false;
  const button = event.target.closest("button");
  if (!button) return;
  const figure = button.closest("figure");
  if (button.dataset.packed) saveText(button.dataset.file, await unpack(button.dataset.packed));
  if (button.dataset.figure) saveLink(button.dataset.figure, figure.querySelector("img").src);
  if ("enlarge" in button.dataset) {
    const isEnlarged = figure.classList.toggle("enlarged");
    button.setAttribute("aria-pressed", isEnlarged);
    button.textContent = isEnlarged ? "Fit to the page" : "Enlarge";
    const frame = figure.querySelector(".scroll");
    frame.scrollLeft = 0.6 * (frame.scrollWidth - frame.clientWidth); // past the labels, to the data
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") contents.open = false;
});
addEventListener("hashchange", reveal);
reveal();

// All prose is printed, and of the tables only those that the reader has opened.
let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = [...document.querySelectorAll("details:not([open], .data)")];
  for (const details of openedToPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedToPrint) details.open = false;
});
