// A checksum database for tests: x/mod's own server, which logs any module version that is looked up.
//
// Usage: sumdb-server ADDRESS SIGNER_KEY
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"

	"golang.org/x/mod/sumdb"
)

func gosum(path, version string) ([]byte, error) {
	const hash = "h1:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU="
	return fmt.Appendf(nil, "%[1]s %[2]s %[3]s\n%[1]s %[2]s/go.mod %[3]s\n", path, version, hash), nil
}

func main() {
	server := sumdb.NewServer(sumdb.NewTestServer(os.Args[2], gosum))
	log.Fatal(http.ListenAndServe(os.Args[1], server))
}
