module github.com/shardd/shardd/raft/oracle

go 1.26.0

replace github.com/shardd/shardd => ../..

require (
	github.com/shardd/shardd v0.0.0
	go.etcd.io/raft/v3 v3.7.0
	google.golang.org/protobuf v1.36.12
)
