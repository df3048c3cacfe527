/* With no arguments, serves and prints its port. With PORT BYTES SECONDS, prints the mean ns. */
#include <brpc/channel.h>
#include <brpc/server.h>
#include <bthread/bthread.h>

#include "echo.pb.h"

struct Service : EchoService {
    void Echo(google::protobuf::RpcController *base, const Nothing *, Nothing *,
              google::protobuf::Closure *done) override {
        auto *call = static_cast<brpc::Controller *>(base);
        call->response_attachment().swap(call->request_attachment());
        done->Run();
    }
};

int main(int count, char **arguments) {
    bthread_setconcurrency(BTHREAD_MIN_CONCURRENCY);
    if (count == 1) {
        Service service;
        brpc::Server server;
        brpc::ServerOptions options;
        options.has_builtin_services = false, options.num_threads = 0;
        server.AddService(&service, brpc::SERVER_DOESNT_OWN_SERVICE);
        if (server.Start("127.0.0.1:0", &options))
            return 1;
        printf("%d\n", server.listen_address().port), fflush(stdout);
        getchar();
        _exit(0);
    }
    brpc::Channel channel;
    brpc::ChannelOptions options;
    options.timeout_ms = 10000;
    channel.Init("127.0.0.1", atoi(arguments[1]), &options);
    EchoService_Stub stub(&channel);
    std::string payload(atol(arguments[2]), 'x'), reply = payload;
    double mean_ns = 0;
    for (double seconds : {0.05, atof(arguments[3])}) {
        int64_t start = butil::monotonic_time_ns(), spent = 0, calls = 0;
        for (; spent < seconds * 1e9; calls++, spent = butil::monotonic_time_ns() - start) {
            brpc::Controller call;
            Nothing request, response;
            call.request_attachment().append(payload);
            stub.Echo(&call, &request, &response, nullptr);
            if (call.Failed() || call.response_attachment().copy_to(reply.data()) != reply.size())
                return 1;
        }
        mean_ns = double(spent) / calls;
    }
    printf("%f\n", mean_ns);
}
