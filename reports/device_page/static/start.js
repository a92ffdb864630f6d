// Starts the page, once its own code is known to be whole.

import {openFolder} from './files.js';

const find = id => document.getElementById(id);

function announce(state, headline, advice) {
  find('verdict').dataset.state = state;
  find('headline').textContent = headline;
  find('advice').textContent = advice;
}

async function start() {
  const wait = 'Keep this page open. It can take a minute or two.';
  announce('running', 'Downloading the model…', wait);
  find('progress').hidden = false;
  const folder = await openFolder(import.meta.url, share => find('progress').value = share);
  await Promise.all(folder.manifest.pageCode.map(path => folder.get(path)));
  const {testDevice} = await import('./page.js');
  announce('running', 'Testing this device…', wait);
  announce(...await testDevice(folder));
}

start()
    .catch(error => announce('unknown', 'Not tested', `This says nothing about your device. ${error.message}`))
    .finally(() => find('progress').hidden = true);
