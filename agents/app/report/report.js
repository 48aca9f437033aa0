// The page reads without this script. It adds sorting, and opens what a link points to.

const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell.textContent, value: Number(cell.dataset.value) };
  });
  // Empty cells go last either way. Text has no value, so the difference is NaN and falls through.
  keyed.sort(
    (a, b) => !a.text - !b.text || sign * (a.value - b.value || collator.compare(a.text, b.text)),
  );
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
}

function showEarlier(link) {
  const first = Number(link.hash.split("-")[1]);
  for (let number = Number(link.dataset.last); number >= first; ) {
    const copy = document.getElementById(`message-${number}`).cloneNode(true);
    copy.removeAttribute("id");
    link.after(copy);
    number = Number(copy.dataset.after);
  }
  link.remove();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  for (let element = target; element; element = element.parentElement) {
    if (element.tagName === "DETAILS") element.open = true;
  }
}

for (const heading of document.querySelectorAll("th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => sortBy(heading));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.matches(".earlier")) {
    event.preventDefault();
    showEarlier(link);
  } else if (link) {
    reveal(link.hash);
  }
});

reveal(location.hash);
