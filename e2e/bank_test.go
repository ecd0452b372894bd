package e2e

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/shardd/shardd/client"
)

const (
	accounts       = 40
	openingBalance = 1000
	// closingKey is in the watched range, and is written last.
	closingKey = "account/closed"
)

var allAccounts = client.Prefix("account/")

func account(number int) string { return fmt.Sprintf("account/%02d", number) }

func decimal(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }

// amount is 0 for an absent key. It is for a damaged one too, which then shows in a sum.
func amount(kv client.KV) int {
	n, _ := strconv.Atoi(string(kv.Value))
	return n
}

// bank is accounts whose total never changes.
type bank struct {
	t      *testing.T
	db     *client.Client
	opened int64
}

func openBank(t *testing.T, db *client.Client) bank {
	opened, err := db.Update(testContext(t), func(tx *client.Tx) error {
		for number := range accounts {
			tx.Put(account(number), decimal(openingBalance))
		}
		return nil
	})
	check(t, err)
	return bank{t, db, opened}
}

func (b bank) transfer(ctx context.Context) error {
	pair, sum := rand.Perm(accounts), 1+rand.N(100)
	_, err := b.db.Update(ctx, func(tx *client.Tx) error {
		rows, err := tx.GetMany(ctx, []string{account(pair[0]), account(pair[1])})
		if err == nil {
			tx.Put(rows[0].Key, decimal(amount(rows[0])-sum))
			tx.Put(rows[1].Key, decimal(amount(rows[1])+sum))
		}
		return err
	})
	return err
}

// ledger is the accounts as one reader found them.
type ledger map[string]client.KV

func (l ledger) read(rows iter.Seq2[client.KV, error]) error {
	for kv, err := range rows {
		if err != nil {
			return err
		}
		l[kv.Key] = kv
	}
	return nil
}

func (l ledger) audit() error {
	total := 0
	for _, kv := range l {
		total += amount(kv)
	}
	if len(l) != accounts || total != accounts*openingBalance {
		return fmt.Errorf("%d accounts hold %d, want %d with %d: %v", len(l), total, accounts, accounts*openingBalance, l)
	}
	return nil
}

func auditByScan(ctx context.Context, db *client.Client) error {
	found := ledger{}
	if err := found.read(db.Scan(ctx, allAccounts)); err != nil {
		return err
	}
	return found.audit()
}

// auditByView reads in three calls, between which transfers go on.
func auditByView(ctx context.Context, db *client.Client) error {
	var found ledger
	_, err := db.View(ctx, func(tx *client.Tx) error {
		first, err := tx.Get(ctx, account(0))
		if err != nil {
			return err
		}
		found = ledger{first.Key: first}
		if err := found.read(tx.Scan(ctx, client.Range{Start: account(accounts / 2), End: allAccounts.End})); err != nil {
			return err
		}
		return found.read(tx.Scan(ctx, client.Range{Start: account(1), End: account(accounts / 2)}))
	})
	if err != nil {
		return err
	}
	return found.audit()
}

// mirror is a watcher's copy of a bank, which it audits at every revision.
type mirror struct {
	bank
	copied    ledger
	transfers int64
	ended     chan error
	giveUp    context.CancelFunc
}

func (b bank) mirror(db *client.Client) *mirror {
	ctx, giveUp := context.WithCancel(b.t.Context())
	m := &mirror{bank: b, copied: ledger{}, ended: make(chan error, 1), giveUp: giveUp}
	go func() { m.ended <- m.follow(db.Watch(ctx, allAccounts, b.opened-1)) }()
	return m
}

func (m *mirror) follow(changes iter.Seq2[client.Change, error]) error {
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

// verify is for when the transfers have stopped.
func (m *mirror) verify(acknowledged int64) {
	m.t.Helper()
	ctx, final := testContext(m.t), ledger{}
	check(m.t, final.read(m.db.Scan(ctx, allAccounts)))
	_, err := m.db.Put(ctx, closingKey, nil)
	check(m.t, err)
	context.AfterFunc(ctx, m.giveUp)
	check(m.t, <-m.ended)
	if !reflect.DeepEqual(m.copied, final) {
		m.t.Errorf("the watcher's copy is\n%v\nand a scan gives\n%v", m.copied, final)
	}
	if m.transfers != acknowledged {
		m.t.Errorf("the watcher saw %d transfers, and %d were acknowledged", m.transfers, acknowledged)
	}
	m.t.Logf("the watcher's copy kept its total through %d transfers", m.transfers)
}
