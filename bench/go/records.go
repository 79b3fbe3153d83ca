// In this load, producers write records or transactions, and any readers read them all.

package main

import (
	"log"
	"sync/atomic"
	"time"
)

type records struct {
	starts    []int64
	producers []*producer
	readers   []*reader
}

func newRecords() *records {
	l := &records{starts: endOffsets()}
	for number := range *producers {
		l.producers = append(l.producers, newProducer(number))
	}
	for range *readers {
		l.readers = append(l.readers, newReader(l.starts))
	}
	oneEach := len(l.producers[0].sentTo)
	readAlong(l.readers, func() int { return l.write(oneEach) })
	if *backlog > 0 {
		// A client fetches once ahead of its caller. Let that fetch get these few records.
		l.write(oneEach)
		l.write(*backlog / *producers)
	}
	return l
}

// write has each producer send this many records, and returns the total that were ever sent.
func (l *records) write(count int) int {
	together(*producers, func(number int) {
		l.producers[number].send(count, 0)
		l.producers[number].flush()
	})
	return l.sent()
}

func (l *records) sent() (total int) {
	for _, each := range l.producers {
		total += each.sent
	}
	return total
}

func (l *records) run(duration time.Duration) (int, []time.Duration) {
	if *backlog > 0 {
		readAlong(l.readers, l.sent)
		return *backlog * *readers, nil
	}
	var operations atomic.Int64
	latencies := readAlong(l.readers, func() int {
		from := time.Since(origin)
		together(*producers, func(number int) {
			operations.Add(int64(l.producers[number].run(from, from+duration)))
		})
		return l.sent()
	})
	return int(operations.Load()), latencies
}

func (l *records) finish() {
	if *transaction == 0 {
		l.checkEndOffsets()
	} else if *readers == 0 {
		// Markers take offsets too, so only a reader can count the records of transactions.
		readAlong([]*reader{newReader(l.starts)}, l.sent)
	}
	for _, each := range l.readers {
		each.client.Close() // This frees the broker's fetch session for the next run.
	}
}

func (l *records) checkEndOffsets() {
	ends := endOffsets()
	for partition := range l.producers[0].sentTo {
		expected := l.starts[partition]
		for _, each := range l.producers {
			expected += int64(each.sentTo[partition])
		}
		// With acks=1, the high watermark may still be on its way.
		for *leaderAck && ends[partition] < expected {
			time.Sleep(retryAfter)
			ends = endOffsets()
		}
		if ends[partition] != expected {
			log.Fatalf("Partition %d ends at offset %d, but should at %d.",
				partition, ends[partition], expected)
		}
	}
}
