// Package bank is the workload of the tests in which transactions must keep a total. Transfers move money between
// accounts, and every snapshot that a scan, a view or a watcher sees must hold the sum that the accounts opened with.
package bank

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/test/expect"
)

const (
	// Accounts is how many accounts a bank has.
	Accounts       = 40
	openingBalance = 1000
	// closingKey is in the watched range, and is written last.
	closingKey = "account/closed"
)

// Keys is the range that holds all the accounts.
var Keys = client.Prefix("account/")

// Account returns the key of an account. They are numbered from 0, in key order.
func Account(number int) string { return fmt.Sprintf("account/%02d", number) }

func decimal(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }

// amount returns an account's balance. It is 0 for an absent key, and for a damaged one too, which then shows in the
// total.
func amount(kv client.KV) int {
	n, _ := strconv.Atoi(string(kv.Value))
	return n
}

// Bank is a set of accounts whose total never changes.
type Bank struct {
	t      *testing.T
	db     *client.Client
	opened int64
}

// Open creates all the accounts in one transaction.
func Open(ctx context.Context, t *testing.T, db *client.Client) Bank {
	t.Helper()
	opened, err := db.Update(ctx, func(tx *client.Tx) error {
		for number := range Accounts {
			tx.Put(Account(number), decimal(openingBalance))
		}
		return nil
	})
	expect.NoError(t, err)
	return Bank{t, db, opened}
}

// Transfer moves a random sum between two random accounts, in an interactive transaction.
func (b Bank) Transfer(ctx context.Context) error {
	pair, sum := rand.Perm(Accounts), 1+rand.N(100)
	_, err := b.db.Update(ctx, func(tx *client.Tx) error {
		rows, err := tx.GetMany(ctx, []string{Account(pair[0]), Account(pair[1])})
		if err == nil {
			tx.Put(rows[0].Key, decimal(amount(rows[0])-sum))
			tx.Put(rows[1].Key, decimal(amount(rows[1])+sum))
		}
		return err
	})
	return err
}

// balances is the accounts as one reader found them.
type balances map[string]client.KV

func (b balances) read(rows iter.Seq2[client.KV, error]) error {
	for kv, err := range rows {
		if err != nil {
			return err
		}
		b[kv.Key] = kv
	}
	return nil
}

func (b balances) audit() error {
	total := 0
	for _, kv := range b {
		total += amount(kv)
	}
	if len(b) != Accounts || total != Accounts*openingBalance {
		return fmt.Errorf("%d accounts hold %d, want %d with %d: %v", len(b), total, Accounts, Accounts*openingBalance, b)
	}
	return nil
}

// AuditByScan reads all the accounts in one scan, and checks their total.
func AuditByScan(ctx context.Context, db *client.Client) error {
	found := balances{}
	if err := found.read(db.Scan(ctx, Keys)); err != nil {
		return err
	}
	return found.audit()
}

// AuditByView checks the total in a read-only transaction of three reads, between which transfers go on.
func AuditByView(ctx context.Context, db *client.Client) error {
	var found balances
	_, err := db.View(ctx, func(tx *client.Tx) error {
		first, err := tx.Get(ctx, Account(0))
		if err != nil {
			return err
		}
		found = balances{first.Key: first}
		if err := found.read(tx.Scan(ctx, client.Range{Start: Account(Accounts / 2), End: Keys.End})); err != nil {
			return err
		}
		return found.read(tx.Scan(ctx, client.Range{Start: Account(1), End: Account(Accounts / 2)}))
	})
	if err != nil {
		return err
	}
	return found.audit()
}

// Mirror is a watcher's copy of a bank, which it audits at every revision.
type Mirror struct {
	Bank
	copied    balances
	transfers int64
	ended     chan error
	cancel    context.CancelFunc
}

// Watch starts a mirror that follows the bank from its opening, through any client.
func (b Bank) Watch(db *client.Client) *Mirror {
	ctx, cancel := context.WithCancel(b.t.Context())
	m := &Mirror{Bank: b, copied: balances{}, ended: make(chan error, 1), cancel: cancel}
	go func() { m.ended <- m.follow(db.Watch(ctx, Keys, b.opened-1)) }()
	return m
}

// follow applies changes to the copy until closingKey is written.
func (m *Mirror) follow(changes iter.Seq2[client.Change, error]) error {
	var last int64
	for change, err := range changes {
		switch {
		case err != nil:
			return err
		case len(change.Events) == 0:
			last = max(last, change.Revision)
			continue
		case change.Revision <= last:
			return fmt.Errorf("revision %d came after %d", change.Revision, last)
		case change.Revision > m.opened:
			// Transactions in different shards can share a revision.
			m.transfers += int64(len(change.Events) / 2)
		}
		last = change.Revision
		for _, event := range change.Events {
			if event.Key == closingKey {
				return nil
			}
			m.copied[event.Key] = event.KV
		}
		if err := m.copied.audit(); err != nil {
			return fmt.Errorf("at revision %d: %w", last, err)
		}
	}
	return nil
}

// Verify ends the mirror, once the transfers have stopped. The copy must equal a scan, and must have seen exactly the
// transfers that were acknowledged.
func (m *Mirror) Verify(ctx context.Context, acknowledged int64) {
	m.t.Helper()
	final := balances{}
	expect.NoError(m.t, final.read(m.db.Scan(ctx, Keys)))
	_, err := m.db.Put(ctx, closingKey, nil)
	expect.NoError(m.t, err)
	context.AfterFunc(ctx, m.cancel)
	expect.NoError(m.t, <-m.ended)
	if !reflect.DeepEqual(m.copied, final) {
		m.t.Errorf("the watcher's copy is\n%v\nand a scan gives\n%v", m.copied, final)
	}
	if m.transfers != acknowledged {
		m.t.Errorf("the watcher saw %d transfers, and %d were acknowledged", m.transfers, acknowledged)
	}
	m.t.Logf("the watcher's copy kept its total through %d transfers", m.transfers)
}
