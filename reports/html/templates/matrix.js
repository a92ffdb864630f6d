// Search, filters and arrow keys for the coverage matrices.

const controls = document.querySelector('.controls');
const matrices = [...document.querySelectorAll('.matrix')];
const visibleRows = matrix => [...matrix.querySelectorAll('tbody tr:not([hidden])')];

/** A matrix is one stop for Tab; the arrow keys move within it. */
function makeTabStop(matrix, link) {
  for (const other of matrix.querySelectorAll('a:not([tabindex="-1"])')) other.tabIndex = -1;
  if (link) link.tabIndex = 0;
}

function applyFilters() {
  const words = controls.elements.search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const tag = controls.elements.filter.value;
  let shown = 0, total = 0;
  for (const matrix of matrices) {
    for (const row of matrix.querySelectorAll('tbody tr')) {
      const name = row.cells[0].textContent.toLowerCase();
      const named = !words.length || words.some(word => name.includes(word));
      row.hidden = !named || Boolean(tag) && !row.dataset.tags.split(' ').includes(tag);
      total++;
    }
    const rows = visibleRows(matrix);
    shown += rows.length;
    matrix.hidden = !rows.length;
    makeTabStop(matrix, rows[0]?.querySelector('a'));
  }
  controls.elements.shown.value = shown ? `${whole(shown)} of ${plural(total, 'row')}` : 'Nothing matches';
}

/** The links that a key could lead to from this cell, nearest first. */
function linksToward(key, matrix, cell) {
  const rows = visibleRows(matrix), row = cell.parentElement;
  const across = [...row.cells], down = rows.map(other => other.cells[cell.cellIndex]);
  const [x, y] = [cell.cellIndex, rows.indexOf(row)];
  const cells = {
    ArrowLeft: across.slice(0, x).reverse(), ArrowRight: across.slice(x + 1),
    ArrowUp: down.slice(0, y).reverse(), ArrowDown: down.slice(y + 1),
    Home: down, End: [...down].reverse(),
  }[key];
  return cells?.map(other => other.querySelector('a')).filter(Boolean);
}

for (const matrix of matrices) {
  matrix.addEventListener('focusin', event => event.target.matches('a') && makeTabStop(matrix, event.target));
  matrix.addEventListener('keydown', event => {
    const cell = event.target.closest('td');
    const links = cell && !event.altKey && linksToward(event.key, matrix, cell);
    if (!links) return;
    event.preventDefault();
    links[0]?.focus();
  });
}

if (controls) {
  controls.addEventListener('input', applyFilters);
  controls.addEventListener('submit', event => event.preventDefault());
  addEventListener('keydown', event => {
    if (event.key !== '/' || dialog.open || event.target === controls.elements.search) return;
    event.preventDefault();
    controls.elements.search.focus();
  });
  applyFilters();
}
