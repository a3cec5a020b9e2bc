from ..subject import Subject


class Grpc(Subject):
    method = "Reserve"

    def start(self, keys):
        from support import grpc_shop

        self.server = self.stack.enter_context(grpc_shop.Shop())
        self.wire, self.count = self.stack.enter_context(grpc_shop.Wire(self.server.port)), 0
        answers = {"refuse": grpc_shop.fail("FAILED_PRECONDITION"), "fail": grpc_shop.fail("INTERNAL")}
        answers |= {"drop": self.wire.drop, "hang": grpc_shop.hang, "work": self.work}

        def serve(request, context):
            self.count += request.isbn != "refuse"
            return answers[request.isbn](request, context)

        self.server.answers[self.method] = serve
        overrides = {self.method: keys | {"name": self.tool}}
        backend = {"type": "grpc", "url": self.wire.url, "descriptor_set": "shop.binpb"}
        (self.folder / "shop.binpb").write_bytes(grpc_shop.shop.descriptor_set)
        return {"backends": {"up": backend | {"overrides": overrides}}}

    def work(self, request, context):
        return b"\x08\x02"

    def arrange(self, how):
        if how == "down":
            self.stack.close()
        return {"isbn": how}

    def effects(self):
        return self.count


class GrpcStream(Grpc):
    method = "ReserveAll"

    def work(self, request, context):
        return iter([b"\x08\x02", b"\x08\x01"])
