// Searches a trajectory's steps, folded text too, and leads back to the run's list as it was filtered.
document.getElementById("list").hash = location.search.slice(1);

const form = document.getElementById("search");
const steps = [...document.querySelectorAll(".step")];
const lines = [...document.querySelectorAll(".outline li")];
let pattern = null;
let found = []; // the steps that match
let current = -1; // among those

function* matchesIn(step) {
  for (const text of step.querySelectorAll("pre, dt, .reason")) {
    const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      for (const match of walker.currentNode.data.matchAll(pattern)) {
        const range = new Range();
        range.setStart(walker.currentNode, match.index);
        range.setEnd(walker.currentNode, match.index + match[0].length);
        yield range;
      }
    }
  }
}

function search(query) {
  pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const matching = steps.map((step) => !query || !matchesIn(step).next().done);
  lines.forEach((line, number) => (line.hidden = !matching[number]));
  found = query ? steps.filter((_, number) => matching[number]) : [];
  current = -1;
  CSS.highlights?.clear();
  form.querySelector("output").value = query && `In ${found.length} of the steps`;
}

function reveal(place) {
  if (!found.length) return;
  current = (place + found.length) % found.length;
  const ranges = [...matchesIn(found[current])];
  for (const fold of found[current].querySelectorAll("details")) {
    fold.open ||= ranges.some((range) => fold.contains(range.startContainer));
  }
  CSS.highlights?.set("found", new Highlight(...ranges.slice(0, 1000)));
  scrollBy(0, ranges[0].getBoundingClientRect().top - innerHeight / 3);
  form.querySelector("output").value = `${current + 1} of ${found.length}: step ${steps.indexOf(found[current])}`;
}

if (form) {
  const input = form.querySelector("input");
  form.hidden = false;
  input.oninput = () => search(input.value);
  form.onsubmit = (event) => {
    event.preventDefault();
    reveal(current + 1);
  };
  form.previous.onclick = () => reveal(Math.max(current, 0) - 1);
  lines.forEach((line, number) => {
    line.firstChild.onclick = (event) => {
      if (!found.length) return;
      event.preventDefault();
      reveal(found.indexOf(steps[number]));
    };
  });
  addEventListener("pageshow", () => search(input.value)); // going back fills the field in again
}
