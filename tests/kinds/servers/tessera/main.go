// Appends each line of standard input to a Tessera log in a folder, and waits for the checkpoint.
//
// Usage: tessera-append FOLDER SIGNER_KEY
package main

import (
	"bytes"
	"context"
	"io"
	"log"
	"os"
	"time"

	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	signer, err := note.NewSigner(os.Args[2])
	check(err)
	driver, err := posix.New(ctx, posix.Config{Path: os.Args[1]})
	check(err)
	options := tessera.NewAppendOptions().WithCheckpointSigner(signer).WithCheckpointInterval(time.Second)
	appender, shutdown, _, err := tessera.NewAppender(ctx, driver, options)
	check(err)

	input, err := io.ReadAll(os.Stdin)
	check(err)
	var added []tessera.IndexFuture
	for line := range bytes.Lines(input) {
		added = append(added, appender.Add(ctx, tessera.NewEntry(bytes.TrimSpace(line))))
	}
	for _, wait := range added {
		_, err := wait()
		check(err)
	}
	check(shutdown(ctx))
}
