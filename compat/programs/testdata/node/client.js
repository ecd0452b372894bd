// Uses each part of the etcd3 package against the URLs in the arguments, and prints "done" if all went right.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { Etcd3, EtcdLockFailedError } = require('etcd3');

const client = new Etcd3({ hosts: process.argv.slice(2) });

async function keysAndWatches() {
  const watcher = await client.watch().prefix('fruit/').withPreviousKV().create();
  const seen = [];
  watcher.on('put', (kv, before) => seen.push(`${kv.key} ${before?.value ?? 'new'} ${kv.value}`));
  const deleted = once(watcher, 'delete');

  await client.put('fruit/apple').value('green');
  await client.put('fruit/cherry').value('red');
  const swap = () =>
    client.if('fruit/apple', 'Value', '==', 'green').then(client.put('fruit/apple').value('red')).else(client.get('fruit/apple')).commit();
  assert.equal((await swap()).succeeded, true);
  assert.equal((await swap()).responses[0].response_range.kvs[0].value.toString(), 'red');
  assert.deepEqual(await client.getAll().prefix('fruit/').strings(), { 'fruit/apple': 'red', 'fruit/cherry': 'red' });
  assert.equal(await client.namespace('fruit/').getAll().count(), 2);
  assert.equal((await client.delete().prefix('fruit/')).deleted, '2');

  await deleted;
  assert.deepEqual(seen, ['fruit/apple new green', 'fruit/cherry new red', 'fruit/apple green red']);
  await watcher.cancel();
}

async function leases() {
  const lease = client.lease(60);
  await lease.put('leased/a').value('1');
  await lease.put('leased/c').value('2');
  assert.equal((await lease.keepaliveOnce()).TTL, '60');
  assert.equal(await client.getAll().prefix('leased/').count(), 2);
  await lease.revoke();
  assert.equal(await client.getAll().prefix('leased/').count(), 0);
}

async function transfers() {
  await client.put('account/a').value(100);
  await client.put('account/c').value(0);
  const callers = 5;
  const serializable = 1; // The package exports no names for these.
  // A round of conflicts has one winner, so each caller needs at most as many tries as there are callers.
  const transfer = () =>
    client.stm({ retries: callers, isolation: serializable }).transact(async (tx) => {
      const from = await tx.get('account/a').number();
      const to = await tx.get('account/c').number();
      await tx.put('account/a').value(from - 10);
      await tx.put('account/c').value(to + 10);
    });
  await Promise.all(Array.from({ length: callers }, transfer));
  assert.deepEqual(await client.getAll().prefix('account/').strings(), { 'account/a': '50', 'account/c': '50' });
}

async function locks() {
  await client.lock('door').do(() => assert.rejects(client.lock('door').acquire(), EtcdLockFailedError));
  assert.equal(await client.lock('door').do(() => 'inside'), 'inside');
}

async function elections() {
  const election = client.election('chair');
  const first = election.campaign('alice');
  await once(first, 'elected');
  const second = election.campaign('bob');
  const succeeded = once(second, 'elected');
  assert.equal(await election.leader(), 'alice');
  await first.resign();
  await succeeded;
  assert.equal(await election.leader(), 'bob');
  await second.resign();
}

async function main() {
  for (const part of [keysAndWatches, leases, transfers, locks, elections]) {
    await part();
  }
  console.log('done');
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
