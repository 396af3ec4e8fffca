// Prepares and unprepares one claim with plain unary calls: go run driver.go SOCKET
package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storev1 "dra-store/api/v1"
)

const driver = "gpu.example.com"

// write sends one command until the store answers. Every try has the same request id, so it takes effect once.
func write(send func(ctx context.Context, requestID string) (*storev1.WriteResponse, error)) *storev1.WriteResponse {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	id := make([]byte, 12)
	if _, err := rand.Read(id); err != nil {
		log.Fatal(err)
	}
	for {
		reply, err := send(ctx, hex.EncodeToString(id))
		if err == nil {
			return reply
		}
		if status.Code(err) != codes.Unavailable {
			log.Fatal(err) // A driver would hand it to kubelet. Its ErrorInfo has the reason, such as DEVICE_BUSY.
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func main() {
	// The socket's file mode guards it. Newer gRPC spells this option WithTransportCredentials.
	connection, err := grpc.Dial("unix://"+os.Args[1], grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	store := storev1.NewWriteServiceClient(connection)
	claim := &storev1.Ref{Uid: "7f1c", Namespace: "ml", Name: "training"}
	gpu := &storev1.Device{Pool: "node-1", Name: "gpu-0"}

	write(func(ctx context.Context, id string) (*storev1.WriteResponse, error) {
		return store.Adopt(ctx, &storev1.AdoptRequest{Driver: driver, RequestId: id})
	})

	begun := write(func(ctx context.Context, id string) (*storev1.WriteResponse, error) {
		return store.BeginPrepare(ctx, &storev1.BeginPrepareRequest{
			Claim: claim, Driver: driver, Devices: []*storev1.Device{gpu}, RequestId: id,
		})
	})
	if begun.Attempt != 0 { // Zero means that it is already prepared, as begun.Preparation says.
		gpu.CdiIds = []string{driver + "/gpu=0"} // The hardware is set up here.
		write(func(ctx context.Context, id string) (*storev1.WriteResponse, error) {
			return store.CommitPrepare(ctx, &storev1.CommitPrepareRequest{
				Claim: claim, Driver: driver, Attempt: begun.Attempt, Devices: []*storev1.Device{gpu},
				PrivateData: &storev1.PrivateData{Schema: "mig/v1", Data: []byte("partition 3")}, RequestId: id,
			})
		})
	}

	ending := write(func(ctx context.Context, id string) (*storev1.WriteResponse, error) {
		return store.BeginUnprepare(ctx, &storev1.BeginUnprepareRequest{Claim: claim, Driver: driver, RequestId: id})
	})
	if ending.Attempt != 0 {
		fmt.Printf("tearing down %s of %s\n", ending.Preparation.PrivateData.Data, ending.Preparation.Devices[0].Name)
		write(func(ctx context.Context, id string) (*storev1.WriteResponse, error) {
			return store.CommitUnprepare(ctx, &storev1.CommitUnprepareRequest{
				Claim: claim, Driver: driver, Attempt: ending.Attempt, RequestId: id,
			})
		})
	}
}
