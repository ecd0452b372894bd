package server_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"github.com/shardd/shardd/client"
	"github.com/shardd/shardd/internal/meta"
)

// webCaller makes HTTP requests to a node's gRPC port.
type webCaller struct {
	*rig
	client *http.Client
	base   string
}

// webCallerOf uses TLS unless security is nil. Like curl, it then offers HTTP/2 as well.
func (r *rig) webCallerOf(n *node, security *tls.Config) webCaller {
	transport := &http.Transport{TLSClientConfig: security, ForceAttemptHTTP2: true}
	r.Cleanup(transport.CloseIdleConnections)
	if security == nil {
		return webCaller{r, &http.Client{Transport: transport}, "http://" + n.Addr()}
	}
	return webCaller{r, &http.Client{Transport: transport}, "https://" + n.Addr()}
}

// open sends a request, which is a GET if it has no body. The response is open until the test ends.
func (c webCaller) open(path string, body io.Reader, header http.Header) (code int, lines *bufio.Reader) {
	c.Helper()
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(c.ctx, method, c.base+path, body)
	c.must(err)
	request.Header = header
	response, err := c.client.Do(request)
	c.must(err)
	c.Cleanup(func() { _ = response.Body.Close() })
	return response.StatusCode, bufio.NewReader(response.Body)
}

// wantLine reads the next message of a response. The encoder puts in spaces at random, so none count.
func (c webCaller) wantLine(lines *bufio.Reader, words ...string) {
	c.Helper()
	line, _ := lines.ReadString('\n')
	for _, word := range words {
		if !strings.Contains(strings.ReplaceAll(line, " ", ""), strings.ReplaceAll(word, " ", "")) {
			c.Errorf("the answer %.300q lacks %q", line, word)
		}
	}
}

// want makes a request, which is a GET if body is empty, and returns the rest of the response.
func (c webCaller) want(path, body string, code int, words ...string) *bufio.Reader {
	c.Helper()
	var sent io.Reader
	if body != "" {
		sent = strings.NewReader(body)
	}
	got, lines := c.open(path, sent, http.Header{})
	if got != code {
		c.Errorf("%s %.100s has the status %d, want %d", path, body, got, code)
	}
	c.wantLine(lines, words...)
	return lines
}

func TestTheGatewayServesJSONOnTheGRPCPort(t *testing.T) {
	r := newShortRig(t)
	n := r.etcdNodes(1)[0]
	web := r.webCallerOf(n, nil)
	web.want("/version", "", 200, `"etcdserver":"3.7.0"`, `"etcdcluster":"3.7.0"`)
	web.want("/health", "", 200, `{"health":"true","reason":""}`)
	events := web.want("/v3/watch", `{"create_request":{"key":"aw=="}}`, 200, `{"result":`, `"created":true`)
	web.want("/v3/lease/grant", `{"ID":7,"TTL":"60"}`, 200, `"ID":"7"`)
	web.want("/v3/kv/put", `{"key":"aw==","value":"dg==","lease":7,"unknown":1}`, 200, `"revision":"2"`)
	web.wantLine(events, `"mod_revision":"2"`, `"lease":"7"`)
	web.want("/v3beta/kv/range", `{"key":"aw=="}`, 200, `"value":"dg=="`, `"count":"1"`)
	web.want("/v3/kv/txn", `{"compare":[{"key":"aw==","target":"MOD","mod_revision":2}]}`, 200, `"succeeded":true`)
	web.want("/v3/lease/keepalive", `{"ID":7}`, 200, `"TTL":"60"`)
	web.want("/v3/cluster/member/list", `{}`, 200, `"clientURLs":["http://`+n.Addr()+`"]`)
	web.want("/v3/auth/authenticate", `{}`, 400, `"code":9`, "etcdserver: authentication is not enabled")
	web.want("/v3/kv/put", `{"key":"aw==","lease":8}`, 404, `"code":5`, "etcdserver: requested lease not found")

	web.want("/v3/kv/put", `{"key":`, 400, `"code":3`)
	web.want("/v3/watch", `{"create_request":7}`, 400, `"code":3`)
	web.want("/v3/watch", `{"create_request":{"key":"`+strings.Repeat("a", 80<<10)+`"}}`, 400, "request is too large")
	web.want("/v3/kv/put", `{"key":"aw==","value":"`+strings.Repeat("a", 2*meta.MaxValueBytes)+`"}`, 400, "request is too large")
	web.want("/v3/kv/txn", `{"compare":[`+strings.Repeat("{},", 3*meta.MaxTransactionOps)+`{}]}`, 400, "too many operations")
	code, lines := web.open("/v3/kv/put", strings.NewReader(`{"key":"aw=="}`), http.Header{"Origin": {"http://localhost"}})
	if web.wantLine(lines, "no calls from web pages"); code != http.StatusForbidden {
		t.Errorf("a web page's call has the status %d", code)
	}

	// Each renewal of a stream is answered before the next is sent.
	body, requests := io.Pipe()
	defer requests.Close()
	_, lines = web.open("/v3/lease/keepalive", io.MultiReader(strings.NewReader(`{"ID":7}`), body), http.Header{})
	web.wantLine(lines, `"ID":"7"`)
	fmt.Fprint(requests, `{"ID":8}`)
	web.wantLine(lines, `"ID":"8"`)
	fmt.Fprint(requests, `]`)
	web.wantLine(lines, `{"error":`, `"code":3`)
}

func TestTheGatewayKnowsCallersByTheirCertificates(t *testing.T) {
	r := newSecureRig(t, "reader")
	n := r.etcdNodes(1)[0]
	r.grant(n, "reader", client.RightRead, "k")
	reader := r.webCallerOf(n, r.stockTLS(r.certsOf("reader")))
	reader.want("/v3/kv/range", `{"key":"aw=="}`, 200, `"revision":"1"`)
	reader.want("/v3/cluster/member/list", `{}`, 200, `"https://`)
	reader.want("/v3/kv/put", `{"key":"aw=="}`, 403, etcdDenial)
	r.await("the denial's reason in the log", func() bool { return strings.Contains(fmt.Sprint(n.logged().All()), `"reader" lacks the write right`) })
	claim := http.Header{"Grpc-Metadata-Shardd-User-Bin": {"cm9vdA=="}}
	_, lines := reader.open("/v3/kv/put", strings.NewReader(`{"key":"aw=="}`), claim)
	reader.wantLine(lines, etcdDenial)
	r.webCallerOf(n, r.stockTLS("")).want("/v3/kv/range", `{"key":"aw=="}`, 401, "no certificate")
	r.webCallerOf(n, nil).want("/version", "", 401, "requires TLS")

	r.await("the reader's calls in top", func() bool {
		top, err := r.dial(n).Admin().Top(r.ctx, client.TopQuery{Span: time.Minute, Depth: 1})
		r.must(err)
		return strings.Contains(fmt.Sprint(top.Users), "reader")
	})
	if _, metrics := r.fetch(n, "/metrics"); strings.Contains(metrics, `shardd_calls_total{kind="get"} 0`) {
		t.Error("the metrics do not count the reader's call")
	}
}

func TestAnOrdinaryClusterTellsAnHTTPCallerHowToGetEtcdsAPI(t *testing.T) {
	r := newRig(t)
	web := r.webCallerOf(r.cluster(1, 1)[0], nil)
	web.want("/version", "", 400, "init --etcd")
	web.want("/v3/kv/range", `{"key":"aw=="}`, 400, "init --etcd")
}

func TestEtcdsMaintenanceFollowsTheNodes(t *testing.T) {
	r, disk := newRig(t), &gaugedDisk{FS: vfs.Default}
	disk.free.Store(gaugedBytes)
	n := r.start(r.config().OnDisk(disk))
	r.must(errorOf(r.dial(n).Admin().Init(r.ctx, 1, nil, client.ServeEtcd(true))))
	other := r.start(r.config(n))
	r.awaitMember(other)
	conn := r.plain(n)
	maintenance := pb.NewMaintenanceClient(conn)
	awaitMembers := func(count int) {
		r.await(fmt.Sprint(count, " members"), func() bool {
			listed, err := pb.NewClusterClient(conn).MemberList(r.ctx, &pb.MemberListRequest{})
			r.must(err)
			return len(listed.Members) == count
		})
	}
	awaitMembers(2)
	state, err := maintenance.Status(r.ctx, &pb.StatusRequest{})
	if err != nil || state.Version != "3.7.0" || state.Leader != state.Header.MemberId || state.DbSize <= 0 || len(state.Errors) > 0 {
		t.Errorf("the status is %v (%v)", state, err)
	}
	r.must(errorOf(maintenance.Defragment(r.ctx, &pb.DefragmentRequest{})))
	r.wantStatus(errorOf(maintenance.HashKV(r.ctx, &pb.HashKVRequest{})), codes.Unimplemented, "shardctl check")
	r.wantStatus(errorOf(pb.NewAuthClient(conn).UserAdd(r.ctx, &pb.AuthUserAddRequest{})), codes.Unimplemented, "shardctl grant")
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	snapshot, err := maintenance.Snapshot(ctx, &pb.SnapshotRequest{})
	r.must(err)
	r.wantStatus(errorOf(snapshot.Recv()), codes.Unimplemented, "shardctl backup")

	r.must(other.Close())
	disk.free.Store(1 << 20)
	awaitMembers(1)
	r.await("an alarm", func() bool {
		alarms, err := maintenance.Alarm(r.ctx, &pb.AlarmRequest{})
		r.must(err)
		return len(alarms.Alarms) == 1 && alarms.Alarms[0].Alarm == pb.AlarmType_NOSPACE
	})
	r.awaitLog(n, "the disk of n1 is full")
	r.wantExchanges(conn, []exchange{{"KV.Put", `key:"k"`, "mvcc: database space exceeded"}})
	web := r.webCallerOf(n, nil)
	web.want("/health", "", 503, `"health":"false"`, "ALARM NOSPACE")
	web.want("/health?exclude=NOSPACE", "", 200, `"health":"true"`)
}
