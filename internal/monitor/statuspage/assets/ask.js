// patienceMs is above the time for which a survey waits for a node that has frozen.
const patienceMs = 8000;

// ask gets JSON from the node. Its errors end the sentence "The node ...".
export async function ask(path, query) {
  let response;
  try {
    response = await fetch(`status/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(patienceMs) });
    if (response.ok) return await response.json();
  } catch {
    throw new Error("may be down, or out of this browser's reach");
  }
  throw new Error(`says: ${(await response.text()).trim() || response.statusText}`);
}
