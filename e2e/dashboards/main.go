// Checks dashboards against Grafana's schema, as its Foundation SDK holds it.
//
// Usage: go run . FILE...
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/grafana/grafana-foundation-sdk/go/cog/plugins"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func check(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// The SDK reports success as an empty list of errors, which is not nil, and it then leaves
	// the panels out. So the constraints are checked on a second reading.
	if err := new(dashboard.Dashboard).UnmarshalJSONStrict(text); err != nil && err.Error() != "" {
		return err
	}
	var parsed dashboard.Dashboard
	if err := json.Unmarshal(text, &parsed); err != nil {
		return err
	}
	return parsed.Validate()
}

func main() {
	// These give the types of panels' options and queries.
	plugins.RegisterDefaultPlugins()
	status := 0
	for _, path := range os.Args[1:] {
		if err := check(path); err != nil {
			fmt.Fprintf(os.Stderr, "%s does not fit Grafana's schema:\n%v\n", path, err)
			status = 1
		}
	}
	os.Exit(status)
}
