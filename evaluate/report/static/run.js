// Filters and sorts a run's list. The state is in the address, so going back, reloading and sharing keep it.
const table = document.getElementById("trajectories");
const matching = document.getElementById("matching");
const rows = [...table.tBodies[0].rows];
const valueOf = (row, { index }) => row.cells[index].dataset.value ?? row.cells[index].textContent.trim();
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
let order = ""; // a column's name, after a minus if it is falling

const MATCHES = {
  text: (value, wanted) => value.toLowerCase().includes(wanted.toLowerCase()),
  choice: (value, wanted) => value === wanted,
  number(value, wanted) {
    const [, signs, bound] = wanted.replace(/[\s,]/g, "").match(/^([<>=]*)(.*)$/);
    if (!bound) return true;
    const sign = { "-1": "<", 0: "=", 1: ">" }[Math.sign(parseFloat(value) - Number(bound))];
    return Boolean(sign) && (signs || "=").includes(sign);
  },
};

const controls = table.tHead.insertRow();
const columns = [...table.tHead.rows[0].cells].map((heading, index) => {
  const column = { ...heading.dataset, heading, index };
  const ariaLabel = `Filter by ${heading.textContent}`;
  if (column.filter === "choice") {
    const choices = [...new Set(rows.map((row) => valueOf(row, column)))].filter(Boolean).sort(byText);
    column.control = make("select", { ariaLabel });
    column.control.append(new Option("any", ""), ...choices.map((choice) => new Option(choice, choice)));
  } else {
    column.control = make("input", { ariaLabel, placeholder: "any" });
  }
  column.control.oninput = show;
  Object.assign(controls.insertCell(), { className: column.filter }).append(column.control);
  const sort = () => {
    order = order === column.name ? `-${column.name}` : column.name;
    show();
  };
  heading.replaceChildren(make("button", { textContent: heading.textContent, onclick: sort }));
  return column;
});

function sorted() {
  const column = columns.find(({ name }) => name === order.replace(/^-/, ""));
  const direction = order.startsWith("-") ? -1 : 1;
  for (const each of columns) each.heading.ariaSort = each !== column ? null : direction > 0 ? "ascending" : "descending";
  if (!column) return rows;
  const compare = column.filter === "number" ? (a, b) => a - b : byText;
  const emptyLast = (a, b) => !a - !b || direction * compare(a, b);
  return [...rows].sort((a, b) => emptyLast(valueOf(a, column), valueOf(b, column)));
}

function show() {
  const active = columns.filter(({ control }) => control.value);
  const state = new URLSearchParams(active.map(({ name, control }) => [name, control.value]));
  if (order) state.set("sort", order);
  history.replaceState(null, "", `#${state}`);
  for (const row of rows) {
    row.hidden = !active.every((column) => MATCHES[column.filter](valueOf(row, column), column.control.value));
    row.querySelector("a").search = state; // for that page's link back to this list
  }
  table.tBodies[0].append(...sorted());
  matching.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} match.`;
}

function restore(hash) {
  const state = new URLSearchParams(hash.slice(1));
  for (const { name, control } of columns) control.value = state.get(name) ?? "";
  order = state.get("sort") ?? "";
  show();
}

matching.hidden = false;
matching.querySelector("button").onclick = () => restore("");
addEventListener("hashchange", () => {
  restore(location.hash);
  matching.scrollIntoView();
});
restore(location.hash);
