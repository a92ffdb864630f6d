// Getting about in the coverage matrices: their headers, and the arrow keys.

const matrices = [...document.querySelectorAll('.matrix')];
const visibleRows = matrix => [...matrix.querySelectorAll('tbody tr:not([hidden])')];

/** A matrix is one stop for Tab; the arrow keys move within it. */
function makeTabStop(matrix, link) {
  for (const other of matrix.querySelectorAll('a:not([tabindex="-1"])')) other.tabIndex = -1;
  if (link) link.tabIndex = 0;
}

/** A matrix that is too wide scrolls within the screen, since its header can stick to only one box. */
function fitMatrices() {
  for (const box of document.querySelectorAll('.wide')) box.classList.toggle('overflows', box.firstElementChild.offsetWidth > box.offsetWidth);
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
  return cells?.filter(other => !other.hidden).map(other => other.querySelector('a')).filter(Boolean);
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

addEventListener('resize', fitMatrices);
fitMatrices();
document.querySelector('.skip')?.addEventListener('click', event => {
  event.preventDefault();  // the address holds the filters
  document.getElementById('coverage').focus();
});
