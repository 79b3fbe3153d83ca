// A reader checks that it gets each producer's records once and in order, and times their arrival.

package main

import (
	"context"
	"encoding/binary"
	"log"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type reader struct {
	client    *kgo.Client
	read      atomic.Int64
	expected  []uint32 // This holds the next number for each producer and partition.
	latencies []time.Duration
}

func newReader(from []int64) *reader {
	offsets := map[int32]kgo.Offset{}
	for partition, offset := range from {
		offsets[int32(partition)] = kgo.NewOffset().At(offset)
	}
	options := []kgo.Opt{
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{*topic: offsets}),
		kgo.FetchMaxWait(500 * time.Millisecond), // This is the default of Kafka's own consumer.
	}
	if *transaction > 0 {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	return &reader{client: connect(options...), expected: make([]uint32, *producers**partitions)}
}

func (r *reader) follow(until context.Context) {
	for until.Err() == nil {
		fetches := r.client.PollFetches(until)
		now := time.Since(origin)
		fetches.EachError(func(_ string, _ int32, err error) {
			if until.Err() == nil {
				log.Fatal(err)
			}
		})
		fetches.EachRecord(func(record *kgo.Record) { r.take(record, now) })
		r.read.Add(int64(fetches.NumRecords()))
	}
}

func (r *reader) take(record *kgo.Record, now time.Duration) {
	if len(record.Value) != *size {
		log.Fatalf("Partition %d has a record of %d bytes at offset %d, which no producer sent.",
			record.Partition, len(record.Value), record.Offset)
	}
	due := time.Duration(binary.BigEndian.Uint64(record.Value))
	sender := int(binary.BigEndian.Uint32(record.Value[8:]))
	number := binary.BigEndian.Uint32(record.Value[12:])
	expected := &r.expected[sender**partitions+int(record.Partition)]
	if number != *expected {
		log.Fatalf("Partition %d has record %d of producer %d at offset %d, but %d is next.",
			record.Partition, number, sender, record.Offset, *expected)
	}
	*expected++
	if *backlog == 0 {
		r.latencies = append(r.latencies, now-due)
	}
}

// readAlong runs the readers during write, and then until each has the total that write returns.
func readAlong(all []*reader, write func() int) (latencies []time.Duration) {
	reading, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		together(len(all), func(number int) { all[number].follow(reading) })
		close(stopped)
	}()
	total := int64(write())
	for _, each := range all {
		for each.read.Load() < total {
			time.Sleep(time.Millisecond)
		}
	}
	stop()
	<-stopped
	for _, each := range all {
		latencies = append(latencies, each.latencies...)
		each.latencies = nil
	}
	return latencies
}
