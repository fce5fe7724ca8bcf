package adopt

import "cloud.google.com/go/firestore"

var connect = firestore.NewClient // want `this function value makes the SDK's own client`
