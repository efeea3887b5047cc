const table = document.getElementById("segments");
const rows = [...table.tBodies];
const headers = [...table.tHead.rows[0].cells];
const find = document.getElementById("find");
find.hidden = false;
find.addEventListener("input", () => {
  const words = find.value.toLowerCase().split(" ");
  for (const row of rows) {
    const name = row.querySelector("summary").textContent.toLowerCase();
    row.hidden = !words.every((word) => name.includes(word));
  }
});
headers.forEach((header, column) => {
  header.addEventListener("click", () => {
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const cell = (row) => row.rows[0].cells[column];
    rows.sort((a, b) => {
      if (!column) return sign * cell(a).textContent.localeCompare(cell(b).textContent, undefined, { numeric: true });
      const [x, y] = [a, b].map((row) => parseFloat(cell(row).dataset.value));
      return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
    });
    table.append(...rows);
  });
});
