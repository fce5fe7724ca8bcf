package recipes

import (
	"context"

	"github.com/firestorex/firestorex"
)

// A Tenant is stored at tenants/{tenant}.
type Tenant struct {
	Name string `firestore:"name"`
}

// A Project is stored at tenants/{tenant}/projects/{project}.
type Project struct {
	Name     string `firestore:"name"`
	Archived bool   `firestore:"archived"`
}

// ActiveProjects lists the projects of one tenant.
func ActiveProjects(ctx context.Context, tenants *firestorex.Repo[Tenant], tenantID string) ([]firestorex.Doc[Project], error) {
	projects := firestorex.Sub[Project](tenants, tenantID, "projects")
	return projects.Where("archived", "==", false).List(ctx)
}

// CountAllProjects counts the projects of every tenant.
func CountAllProjects(ctx context.Context, client *firestorex.Client) (int64, error) {
	return firestorex.CollectionGroup[Project](client, "projects").Count(ctx)
}
