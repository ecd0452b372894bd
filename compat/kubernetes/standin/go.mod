// This takes the place of etcd's server in the module above, and has none of its code.
module go.etcd.io/etcd/server/v3

go 1.26.0
