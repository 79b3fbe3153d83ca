// These functions connect to the cluster, create the topic and look up its end offsets.

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const retryAfter = 20 * time.Millisecond

var (
	ctx   = context.Background()
	admin = sync.OnceValue(func() *kgo.Client { return connect() })
)

func connect(options ...kgo.Opt) *kgo.Client {
	options = append(options,
		kgo.SeedBrokers(strings.Split(*servers, ",")...),
		kgo.DisableClientMetrics(),
		// With the defaults, a client that meets a topic before its leaders do waits for seconds.
		kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return retryAfter }),
		kgo.RequestRetries(1000),
		kgo.UnknownTopicRetries(-1))
	if *authority != "" {
		trusted := x509.NewCertPool()
		if !trusted.AppendCertsFromPEM(must(os.ReadFile(*authority))) {
			log.Fatalf("%s holds no certificate.", *authority)
		}
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: trusted}))
	}
	return must(kgo.NewClient(options...))
}

// createTopic returns when every partition's leader serves.
func createTopic() {
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic = *topic
	wanted.NumPartitions, wanted.ReplicationFactor = int32(*partitions), int16(*factor)
	if key, value, found := strings.Cut(*config, "="); found {
		wanted.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: &value}}
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	code := must(request.RequestWith(ctx, admin())).Topics[0].ErrorCode
	if code != kerr.TopicAlreadyExists.Code {
		check(kerr.ErrorForCode(code))
	}
	endOffsets()
}

// endOffsets returns each partition's high watermark. It asks until every leader answers.
func endOffsets() []int64 {
	wanted := kmsg.ListOffsetsRequestTopic{Topic: *topic}
	for index := range *partitions {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = int32(index), -1
		wanted.Partitions = append(wanted.Partitions, partition)
	}
	for ; ; time.Sleep(retryAfter) {
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = append(request.Topics, wanted)
		response, err := request.RequestWith(ctx, admin())
		if err != nil && !kerr.IsRetriable(err) {
			log.Fatal(err)
		}
		ends, answered := make([]int64, *partitions), 0
		for _, each := range response.Topics {
			for _, partition := range each.Partitions {
				if partition.ErrorCode == 0 {
					ends[partition.Partition] = partition.Offset
					answered++
				}
			}
		}
		if answered == *partitions {
			return ends
		}
		admin().PurgeTopicsFromClient(*topic) // The client would keep its stale leaders.
	}
}
