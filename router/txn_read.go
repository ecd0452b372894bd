package router

import (
	"cmp"
	"slices"
	"time"

	"github.com/shardd/shardd/api"
	"github.com/shardd/shardd/internal/meta"
)

// recentEnough is how old the last observed revision may be to serve as a snapshot's first guess.
const recentEnough = 100 * time.Millisecond

// snapshotReader runs ReadOps and CoverOps, in two rounds. In the first, each shard reads its part and may raise the
// snapshot's revision. The second reads again whatever was read below the highest revision.
type snapshotReader struct {
	*sender
	pins   *gcPins
	clocks *clockReader
}

// snapshotRead is the progress of one ReadOp or CoverOp.
type snapshotRead struct {
	snapshotReader
	call *Call
	// op is the call's ReadOp. A CoverOp has one without keys, and its range is in covered.
	op *ReadOp
	// before is the snapshot's revision at the start, and readAt is the revision at which each result was read.
	before meta.Revision
	readAt []meta.Revision
	// covered is the keys that can raise the revision no more once the first round is over.
	covered     []meta.Range
	secondRound bool
	askedClocks bool
	// running counts the unfinished sub-calls, and bytes the size of the results' values.
	running, bytes int
	err            error
}

// readPartOp is one shard's part of a ReadOp or a CoverOp.
type readPartOp struct {
	firstKey string
	request  *api.Read
	reply    *api.Reply
}

func (op *readPartOp) position() position { return position{key: op.firstKey} }

func (op *readPartOp) fill(request *api.Request, _ meta.Range) {
	request.Op = &api.Request_Read{Read: op.request}
}

func (op *readPartOp) accept(reply *api.Reply) bool {
	op.reply = reply
	return reply.Page != nil
}

// read starts a call of a ReadOp.
func (sr *snapshotReader) read(call *Call, op *ReadOp) {
	r := sr.begin(call, op)
	if r.err == nil {
		r.readKeys(op.Keys, r.keepResult)
	}
	r.proceed()
}

// cover starts a call of a CoverOp.
func (sr *snapshotReader) cover(call *Call, op *CoverOp) {
	r := sr.begin(call, &ReadOp{Snapshot: op.Snapshot})
	r.covered = []meta.Range{op.Range}
	if r.err == nil {
		r.coverRange(op.Range)
	}
	r.proceed()
}

// raise starts a call of a RaiseOp, which has only a second round.
func (sr *snapshotReader) raise(call *Call, op *RaiseOp) {
	r := sr.begin(call, &ReadOp{Snapshot: op.Snapshot})
	op.Snapshot.revision = max(op.Snapshot.revision, op.To)
	r.proceed()
}

func (sr *snapshotReader) begin(call *Call, op *ReadOp) *snapshotRead {
	sr.calls.start(call)
	s, c := op.Snapshot, sr.clock
	r := &snapshotRead{snapshotReader: *sr, call: call, op: op, before: s.revision, readAt: make([]meta.Revision, len(op.Keys))}
	if s.revision == 0 && !c.etcd && c.observed.Add(recentEnough) > c.hlc.Add(c.now-c.hlcAt) {
		s.revision = c.observed
	}
	op.Results = make([]*api.Result, len(op.Keys))
	if s.stale {
		r.err = ErrStale
	}
	return r
}

// ask sends a part to the shard that holds firstKey, and passes the reply to then. The first error cancels all other parts.
func (r *snapshotRead) ask(firstKey string, request *api.Read, then func(*api.Reply)) {
	s := r.op.Snapshot
	request.Revision = int64(s.revision)
	if request.Fresh {
		request.Insist = s.reruns > 0 && !s.aboveAllClocks
		request.AboveAllClocks, request.Clocks = s.aboveAllClocks, s.clocks
	}
	part := &readPartOp{firstKey: firstKey, request: request}
	r.running++
	r.call.subCalls = append(r.call.subCalls, r.submitSubCall(part, func(sub *Call) {
		r.running--
		if r.err == nil {
			if sub.Err == nil {
				r.notePage(part.reply.Page)
				then(part.reply)
			}
			r.err = cmp.Or(sub.Err, r.err, meta.CheckAnswer(r.bytes, r.op.MaxBytes))
			if r.err != nil {
				r.cancel(r.call, r.err)
			}
		}
		r.proceed()
	}))
}

// notePage takes in what a shard's reply says about the snapshot.
func (r *snapshotRead) notePage(page *api.Page) {
	s := r.op.Snapshot
	s.revision = max(s.revision, meta.Revision(page.Revision))
	s.outlived = s.outlived || page.Outlived && r.before != 0
	if page.Covered != nil {
		r.covered = append(r.covered, meta.RangeFrom(page.Covered))
	}
}

// readKeys asks for keys, which ascend, in as many parts as the route map and their size call for.
func (r *snapshotRead) readKeys(keys []string, take func(key string, result *api.Result, at meta.Revision)) {
	for len(keys) > 0 {
		var size batchSize
		var request api.Read
		boundary := r.routes.boundaryAfter(keys[0])
		for _, key := range keys {
			if size.full() || boundary != "" && key >= boundary {
				break
			}
			size.add(key, nil)
			request.Keys = append(request.Keys, []byte(key))
		}
		asked := keys[:size.items]
		keys = keys[size.items:]
		request.Fresh = !r.secondRound && !r.op.Snapshot.covers(meta.Range{Start: asked[0], End: asked[len(asked)-1] + "\x00"})
		r.ask(asked[0], &request, func(reply *api.Reply) {
			results := reply.Results[:min(len(reply.Results), len(asked))]
			for i, result := range results {
				take(asked[i], result, meta.Revision(reply.Page.Revision))
			}
			r.readKeys(asked[len(results):], take)
		})
	}
}

// keepResult stores the result for one of the operation's keys, in place of any from the first round.
func (r *snapshotRead) keepResult(key string, result *api.Result, at meta.Revision) {
	i, _ := slices.BinarySearch(r.op.Keys, key)
	r.bytes += len(result.Value) - len(r.op.Results[i].GetValue())
	r.op.Results[i], r.readAt[i] = result, at
}

// coverRange asks each shard of a range for a revision that holds its acknowledged writes, unless the snapshot has one.
func (r *snapshotRead) coverRange(keys meta.Range) {
	if keys.Empty() {
		return
	}
	for piece := range r.routes.pieces(keys) {
		if !r.op.Snapshot.covers(piece) {
			r.ask(piece.Start, &api.Read{Span: piece.Proto(), Fresh: true}, func(reply *api.Reply) {
				if reply.Page.More {
					r.coverRange(meta.Range{Start: string(reply.Page.Resume), End: piece.End})
				}
			})
		}
	}
}

// needsClocks reports whether the first round has raised a read-only snapshot past earlier reads, as others may do again.
func (r *snapshotRead) needsClocks() bool {
	s := r.op.Snapshot
	return s.readOnly && !s.aboveAllClocks && !r.askedClocks && s.revision > r.before && s.hasRead()
}

// askClocks raises the snapshot's revision to the nodes' clocks.
func (r *snapshotRead) askClocks() {
	r.askedClocks = true
	r.running++
	op := &readClocksOp{}
	r.call.subCalls = append(r.call.subCalls, r.clocks.submit(op, func(sub *Call) {
		r.running--
		r.err = sub.Err
		if sub.Err == nil {
			r.op.Snapshot.passClocks(op.round)
		}
		r.proceed()
	}))
}

// proceed takes the next step or finishes the call, if no part is running.
func (r *snapshotRead) proceed() {
	if r.running == 0 && r.err == nil && !r.secondRound && r.needsClocks() {
		r.askClocks()
	}
	if r.running == 0 && r.err == nil && !r.secondRound {
		r.startSecondRound()
	}
	if r.running > 0 {
		return
	}
	s := r.op.Snapshot
	if r.err == nil {
		for i, key := range r.op.Keys {
			s.seen[key] = r.op.Results[i].Revision
		}
	} else if s.revision > r.before && s.hasRead() {
		s.stale = true
	}
	r.pins.keep(&s.pin, s.revision)
	r.call.Err = r.err
	r.call.subCalls = nil
	r.calls.finish(r.call)
}

// startSecondRound reads again what was read below the snapshot's revision. If the revision has risen, it also checks
// that the keys of the read set are unchanged. Scanned ranges are not checked again, so they make the snapshot stale.
func (r *snapshotRead) startSecondRound() {
	r.secondRound = true
	s := r.op.Snapshot
	if len(r.covered) > 0 {
		s.covered = meta.Union(append(r.covered, s.covered...))
	}
	if s.revision > r.before && (len(s.scanned) > 0 || s.revisionRead) {
		r.err = ErrStale
		return
	}
	var behind []string
	for i, key := range r.op.Keys {
		if r.readAt[i] < s.revision {
			behind = append(behind, key)
		}
	}
	r.readKeys(behind, r.keepResult)
	if s.revision > r.before {
		r.readKeys(s.seenKeys(), func(key string, result *api.Result, _ meta.Revision) {
			if result.Revision != s.seen[key] {
				r.err = ErrStale
			}
		})
	}
}
