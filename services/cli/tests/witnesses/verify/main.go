// Verifies a Selvage log with Go's sumdb/note and sumdb/tlog, and none of Selvage's code.
//
//	verify receipt KEY LOG_URL RECEIPT    checks every record against the checkpoint, and the receipt's proof
//	verify fork KEY - EVIDENCE            checks that the evidence proves a fork
package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// open verifies a checkpoint, and returns its tree.
func open(signed string, key note.Verifier) tlog.Tree {
	lines := strings.Split(must(note.Open([]byte(signed), note.VerifierList(key))).Text, "\n")
	if lines[0] != key.Name() {
		log.Fatalf("the origin is %s", lines[0])
	}
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func hashes(texts ...string) (all []tlog.Hash) {
	for _, text := range texts {
		all = append(all, tlog.Hash(must(hex.DecodeString(text))))
	}
	return all
}

// server is the URL of a log.
type server string

func (s server) get(path string) []byte {
	response := must(http.Get(string(s) + path))
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		log.Fatalf("%s: %s", path, response.Status)
	}
	return must(io.ReadAll(response.Body))
}

// tile reads a tile. Go's paths also have the tiles' height, and call the entries "data".
func (s server) tile(tile tlog.Tile) []byte {
	return s.get(strings.NewReplacer("tile/8/data", "tile/entries", "tile/8", "tile").Replace(tile.Path()))
}

func (s server) Height() int                     { return 8 }
func (s server) SaveTiles([]tlog.Tile, [][]byte) {}
func (s server) ReadTiles(tiles []tlog.Tile) (contents [][]byte, err error) {
	for _, tile := range tiles {
		contents = append(contents, s.tile(tile))
	}
	return contents, nil
}

func verifyReceipt(key note.Verifier, s server, file []byte) {
	tree := open(string(s.get("checkpoint")), key)
	var entries [][]byte
	for first := int64(0); first < tree.N; first += 256 {
		bundle := s.tile(tlog.Tile{H: 8, L: -1, N: first / 256, W: int(min(256, tree.N-first))})
		for ; len(bundle) > 0; bundle = bundle[66:] {
			entries = append(entries, bundle[2:66])
		}
	}
	// This reader authenticates each tile against the checkpoint's root.
	var leaves []int64
	for index := range tree.N {
		leaves = append(leaves, tlog.StoredHashIndex(0, index))
	}
	for index, leaf := range must(tlog.TileHashReader(tree, s).ReadHashes(leaves)) {
		if leaf != tlog.RecordHash(entries[index]) {
			log.Fatalf("record %d is not in the tree", index)
		}
	}

	var receipt struct {
		Block struct {
			Number int64
			Hash   string
		}
		Checkpoint struct {
			Note string
			Path []string
		}
	}
	check(json.Unmarshal(file, &receipt))
	entry, witnessed := entries[receipt.Block.Number], open(receipt.Checkpoint.Note, key)
	if !bytes.HasPrefix(entry, must(hex.DecodeString(receipt.Block.Hash))) {
		log.Fatal("the entry does not begin with the block's hash")
	}
	path := hashes(receipt.Checkpoint.Path...)
	check(tlog.CheckRecord(path, witnessed.N, witnessed.Hash, receipt.Block.Number, tlog.RecordHash(entry)))
	fmt.Println(tree.N, "records and the receipt are in the tree")
}

func verifyFork(key note.Verifier, file []byte) {
	var evidence struct {
		Earlier, Later struct{ Note string }
		Prefix         struct {
			Root  string
			Proof []string
		}
	}
	check(json.Unmarshal(file, &evidence))
	earlier, later := open(evidence.Earlier.Note, key), open(evidence.Later.Note, key)
	prefix := hashes(evidence.Prefix.Root)[0]
	check(tlog.CheckTree(hashes(evidence.Prefix.Proof...), later.N, later.Hash, earlier.N, prefix))
	if prefix == earlier.Hash {
		log.Fatal("the checkpoints agree")
	}
}

func main() {
	key, file := must(note.NewVerifier(os.Args[2])), must(os.ReadFile(os.Args[4]))
	if os.Args[1] == "fork" {
		verifyFork(key, file)
	} else {
		verifyReceipt(key, server(os.Args[3]), file)
	}
}
