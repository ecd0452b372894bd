//go:build grpcurl

package e2e

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"testing"

	"github.com/shardd/shardd/internal/test/processes"
)

func TestGrpcurlPutsAndGetsThroughANodeThatDoesNotLead(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 4)
	grpcurl := func(node *processes.Node, method, request string) outcome {
		return execute(t, exec.CommandContext(testContext(t), "grpcurl", "-plaintext", "-d", request, node.Address, method))
	}
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

	follower, outsider := c.Roles(c.locate("k"))
	for _, node := range []*processes.Node{follower, outsider} {
		value := "through " + node.ID.String()
		grpcurl(node, "shardd.v1.KV/Put", fmt.Sprintf(`{"key":%q,"value":%q}`, encode("k"), encode(value))).Want(0).Shows(`"revision"`)
		grpcurl(node, "shardd.v1.KV/Get", fmt.Sprintf(`{"key":%q}`, encode("k"))).Want(0).Shows(encode(value))
		c.ctl.ok("get", "k").Prints(value)
		grpcurl(node, "grpc.health.v1.Health/Check", "{}").Want(0).Shows("status")
	}
}
