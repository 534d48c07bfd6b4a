// Enforces NetworkPolicies on one node, with the iptables firewall of kube-router.
//
// It runs only that part of kube-router, so it opens no port and changes no route. It connects to
// the API server that KUBECONFIG names, and takes the node's name from the host name.
package main

import (
	"log"
	"os"
	"sync"

	"github.com/cloudnativelabs/kube-router/v2/pkg/controllers/netpol"
	"github.com/cloudnativelabs/kube-router/v2/pkg/healthcheck"
	"github.com/cloudnativelabs/kube-router/v2/pkg/options"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// watch returns a cache of all objects of one kind, once it has been filled.
func watch(client cache.Getter, plural string, kind runtime.Object) cache.SharedIndexInformer {
	source := cache.NewListWatchFromClient(client, plural, "", fields.Everything())
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	informer := cache.NewSharedIndexInformer(source, kind, 0, indexers)
	never := make(chan struct{})
	go informer.Run(never)
	cache.WaitForCacheSync(never, informer.HasSynced)
	return informer
}

func main() {
	client := must(kubernetes.NewForConfig(must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))))
	pods := watch(client.CoreV1().RESTClient(), "pods", &core.Pod{})
	namespaces := watch(client.CoreV1().RESTClient(), "namespaces", &core.Namespace{})
	policies := watch(client.NetworkingV1().RESTClient(), "networkpolicies", &networking.NetworkPolicy{})

	config := options.NewKubeRouterConfig()
	config.EnableIPv4 = true
	tables, sets, err := netpol.NewIPTablesHandlers(config)
	if err != nil {
		log.Fatal(err)
	}
	firewall := must(netpol.NewNetworkPolicyController(client, config, pods, policies, namespaces, &sync.Mutex{}, tables, sets))
	must(pods.AddEventHandler(firewall.PodEventHandler))
	must(namespaces.AddEventHandler(firewall.NamespaceEventHandler))
	must(policies.AddEventHandler(firewall.NetworkPolicyEventHandler))

	heartbeats := make(chan *healthcheck.ControllerHeartbeat)
	var running sync.WaitGroup
	running.Add(1)
	go firewall.Run(heartbeats, nil, &running)
	// The firewall stops working if nobody receives its heartbeats.
	for range heartbeats {
	}
}
