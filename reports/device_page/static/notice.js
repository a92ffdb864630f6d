// For when start.js can't run: from a file, or in an old browser. So this is ES5, and no module.

addEventListener('load', function() {
  var verdict = document.getElementById('verdict');
  var fromFile = location.protocol === 'file:';
  if (!fromFile && verdict.getAttribute('data-state') !== 'loading') return;
  verdict.style.display = 'none';
  document.getElementById(fromFile ? 'from-file' : 'no-modules').removeAttribute('hidden');
});
