package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/shardd/shardd/internal/test/processes"
	"github.com/shardd/shardd/internal/workload"
)

// attemptLimit is far above a put's time, and far below an election's. etcd's client has no such limit of its own,
// so a call that went to a lost leader would wait for seconds after the next one was elected.
const attemptLimit = 100 * time.Millisecond

type etcdCluster struct {
	ports *processes.Ports
	dir   string
	nodes int
	// network is nil unless there is a delay.
	network   *processes.Network
	processes []*processes.Process
	// everyone knows all nodes; toLeader and socket only the leader.
	everyone, toLeader *clientv3.Client
	socket             *grpc.ClientConn
}

func startEtcd(ctx context.Context, program string, s setup) (_ cluster, err error) {
	c := &etcdCluster{nodes: s.copies()}
	c.ports, err = processes.ReservePorts()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w\n%s", err, c.logs())
			c.close()
		}
	}()
	c.dir, err = os.MkdirTemp("", "etcd-cluster-")
	if err != nil {
		return nil, err
	}
	if s.delay > 0 {
		c.network = processes.NewNetwork(s.delay)
	}
	if err := c.startNodes(program); err != nil {
		return nil, err
	}
	return c, c.connect(ctx)
}

func (c *etcdCluster) startNodes(program string) error {
	var members []string
	for node := range c.nodes {
		members = append(members, fmt.Sprintf("e%d=http://%s", node, c.ports.SecondAddress(node)))
	}
	for node, member := range members {
		name, peerURL, _ := strings.Cut(member, "=")
		data, clientURL := filepath.Join(c.dir, name), "http://"+c.ports.Address(node)
		listenAs, err := c.hide(node)
		if err != nil {
			return err
		}
		process, err := processes.StartProcess(data+".log", program,
			"--name", name, "--data-dir", data, "--initial-cluster", strings.Join(members, ","),
			"--listen-client-urls", "http://"+c.ports.Address(listenAs), "--advertise-client-urls", clientURL,
			"--listen-peer-urls", "http://"+c.ports.SecondAddress(listenAs), "--initial-advertise-peer-urls", peerURL,
			// At its default of 2 GiB it would refuse the largest rows.
			"--quota-backend-bytes", "8589934592",
			// Under load it would spend its time warning of each slow call.
			"--log-level", "error")
		if err != nil {
			return err
		}
		c.processes = append(c.processes, process)
	}
	return nil
}

// hide puts a node behind the network, if there is one, on the ports of a node that does not exist. It returns whose ports to listen on.
func (c *etcdCluster) hide(node int) (listenAs int, err error) {
	if c.network == nil {
		return node, nil
	}
	listenAs = node + c.nodes
	return listenAs, errors.Join(
		c.network.Forward(c.ports.Address(node), c.ports.Address(listenAs)),
		c.network.Forward(c.ports.SecondAddress(node), c.ports.SecondAddress(listenAs)))
}

func (c *etcdCluster) connect(ctx context.Context) (err error) {
	var endpoints []string
	for node := range c.nodes {
		endpoints = append(endpoints, c.ports.Address(node))
	}
	c.everyone, err = dialEtcd(endpoints...)
	if err != nil {
		return err
	}
	leader, err := c.findLeader(ctx)
	if err != nil {
		return err
	}
	c.toLeader, err = dialEtcd(endpoints[leader])
	if err != nil {
		return err
	}
	c.socket, err = dialPlain(endpoints[leader])
	return err
}

func dialEtcd(endpoints ...string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()}})
}

// findLeader waits until every node answers and one of them leads.
func (c *etcdCluster) findLeader(ctx context.Context) (leader int, err error) {
	err = processes.Await(ctx, func() error {
		leaderless := errors.New("no etcd node leads")
		for node := range c.nodes {
			status, err := c.everyone.Status(ctx, c.ports.Address(node))
			if err != nil {
				return err
			}
			if status.Leader == status.Header.MemberId {
				leader, leaderless = node, nil
			}
		}
		return leaderless
	})
	return leader, err
}

func (c *etcdCluster) native() workload.Store { return etcdStore{c.toLeader} }

func (c *etcdCluster) resilient() workload.Store { return retryingPuts{etcdStore{c.everyone}} }

func (c *etcdCluster) plain() stub {
	return etcdStore{clientv3.NewKVFromKVClient(etcdserverpb.NewKVClient(c.socket), nil)}
}

func (c *etcdCluster) another(context.Context) (workload.Store, io.Closer, error) {
	db, err := dialEtcd(c.toLeader.Endpoints()...)
	return etcdStore{db}, db, err
}

func (c *etcdCluster) watch(ctx context.Context, data workload.Dataset, established func(), visit func(string, []byte)) error {
	for response := range c.toLeader.Watch(ctx, data.Prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify()) {
		if err := response.Err(); err != nil {
			return err
		}
		if response.Created {
			established()
		}
		for _, event := range response.Events {
			visit(string(event.Kv.Key), event.Kv.Value)
		}
	}
	return ctx.Err()
}

func (c *etcdCluster) leader(ctx context.Context) (*processes.Process, error) {
	leader, err := c.findLeader(ctx)
	return c.processes[leader], err
}

func (c *etcdCluster) profilers() []string { return nil }

func (c *etcdCluster) logs() string {
	var logs strings.Builder
	for node, process := range c.processes {
		fmt.Fprintf(&logs, "--- e%d\n%s", node, process.LogTail())
	}
	return logs.String()
}

func (c *etcdCluster) close() {
	if c.socket != nil {
		c.socket.Close()
	}
	for _, db := range []*clientv3.Client{c.everyone, c.toLeader} {
		if db != nil {
			db.Close()
		}
	}
	for _, process := range c.processes {
		process.Kill()
	}
	if c.network != nil {
		c.network.Close()
	}
	os.RemoveAll(c.dir)
	c.ports.Release()
}

// etcdStore reads linearizably, which is etcd's default and shardd's only way.
type etcdStore struct{ kv clientv3.KV }

func (s etcdStore) Put(ctx context.Context, key string, value []byte) error {
	_, err := s.kv.Put(ctx, key, string(value))
	return err
}

func (s etcdStore) Get(ctx context.Context, key string) ([]byte, error) {
	response, err := s.kv.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	if len(response.Kvs) == 0 {
		return nil, fmt.Errorf("%q is absent", key)
	}
	return response.Kvs[0].Value, nil
}

func (s etcdStore) Delete(ctx context.Context, key string) error {
	_, err := s.kv.Delete(ctx, key)
	return err
}

func (s etcdStore) Scan(ctx context.Context, start, end string, visit func(string, []byte) error) error {
	response, err := s.kv.Get(ctx, start, clientv3.WithRange(end))
	if err != nil {
		return err
	}
	for _, row := range response.Kvs {
		if err := visit(string(row.Key), row.Value); err != nil {
			return err
		}
	}
	return nil
}

// Update takes two calls, which is the least. A commit that loses a conflict brings the new values back with it.
func (s etcdStore) Update(ctx context.Context, keys [2]string, change func([2][]byte) error) error {
	gets := []clientv3.Op{clientv3.OpGet(keys[0]), clientv3.OpGet(keys[1])}
	response, err := s.kv.Txn(ctx).Then(gets...).Commit()
	for err == nil {
		var values [2][]byte
		var unchanged [2]clientv3.Cmp
		for i, key := range keys {
			rows := response.Responses[i].GetResponseRange().Kvs
			if len(rows) == 0 {
				return fmt.Errorf("%q is absent", key)
			}
			values[i] = rows[0].Value
			unchanged[i] = clientv3.Compare(clientv3.ModRevision(key), "=", rows[0].ModRevision)
		}
		if err := change(values); err != nil {
			return err
		}
		response, err = s.kv.Txn(ctx).If(unchanged[:]...).
			Then(clientv3.OpPut(keys[0], string(values[0])), clientv3.OpPut(keys[1], string(values[1]))).Else(gets...).Commit()
		if err == nil && response.Succeeded {
			return nil
		}
	}
	return err
}

// retryingPuts resends a put until it succeeds, each time to the next node. Unlike in shardd, it may then apply twice.
type retryingPuts struct{ etcdStore }

func (s retryingPuts) Put(ctx context.Context, key string, value []byte) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptLimit)
		err := s.etcdStore.Put(attempt, key, value)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		sleep(ctx, time.Millisecond)
	}
}
