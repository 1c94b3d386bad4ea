"""WGSL shaders, run by wgpu. `python examples/wgsl_kernels.py` checks each and its faulty twin.

With no GPU, Mesa's lavapipe runs them on the CPU. On Debian that is the package mesa-vulkan-drivers.
"""

from functools import cache, partial

import torch
import wgpu

import pybounds as pb

BINDINGS = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read> size: array<u32>;
@group(0) @binding(2) var<storage, read> a: array<f32>;
"""

MATMUL = """
@group(0) @binding(3) var<storage, read> b: array<f32>;
var<workgroup> a_tile: array<f32, 64>;
var<workgroup> b_tile: array<f32, 64>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) at: vec3u, @builtin(local_invocation_id) lane: vec3u) {
    let M = size[0]; let K = size[1]; let N = size[2];
    // The fault: the last tile is dropped unless it is full.
    let tiles = select((K + 7u) / 8u, K / 8u, FAULTY);
    var total = 0.0;
    for (var tile = 0u; tile < tiles; tile++) {
        let a_k = tile * 8u + lane.x; let b_k = tile * 8u + lane.y;
        a_tile[lane.y * 8u + lane.x] = select(0.0, a[at.y * K + a_k], at.y < M && a_k < K);
        b_tile[lane.y * 8u + lane.x] = select(0.0, b[b_k * N + at.x], at.x < N && b_k < K);
        workgroupBarrier();
        for (var k = 0u; k < 8u; k++) { total += a_tile[lane.y * 8u + k] * b_tile[k * 8u + lane.x]; }
        workgroupBarrier();
    }
    if (at.y < M && at.x < N) { y[at.y * N + at.x] = total; }
}
"""

LAYER_NORM = """
@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) at: vec3u) {
    let n = size[0]; let row = at.x * n;
    var total = 0.0; var squares = 0.0; var deviations = 0.0;
    for (var i = row; i < row + n; i++) { total += a[i]; squares += a[i] * a[i]; }
    let mean = total / f32(n);
    for (var i = row; i < row + n; i++) { deviations += (a[i] - mean) * (a[i] - mean); }
    // The fault: E[x²] − E[x]² cancels when the mean is far from zero.
    let variance = select(deviations / f32(n), squares / f32(n) - mean * mean, FAULTY);
    for (var i = row; i < row + n; i++) { y[i] = (a[i] - mean) * inverseSqrt(variance + 1e-5); }
}
"""


@cache
def pipeline(source, faulty):
    device = wgpu.utils.get_default_device()
    shader = device.create_shader_module(code=f"const FAULTY = {str(faulty).lower()};{BINDINGS}{source}")
    return device.create_compute_pipeline(layout="auto", compute={"module": shader, "entry_point": "main"})


def dispatch(source, faulty, groups, shape, sizes, *inputs):
    device, program = wgpu.utils.get_default_device(), pipeline(source, faulty)
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    tensors = [torch.full(shape, torch.nan), torch.tensor(sizes, dtype=torch.int32), *inputs]
    buffers = [device.create_buffer_with_data(data=x.contiguous().numpy(), usage=usage) for x in tensors]
    entries = [{"binding": at, "resource": {"buffer": buffer}} for at, buffer in enumerate(buffers)]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(program)
    compute.set_bind_group(
        0, device.create_bind_group(layout=program.get_bind_group_layout(0), entries=entries)
    )
    compute.dispatch_workgroups(*groups)
    compute.end()
    device.queue.submit([encoder.finish()])
    return torch.frombuffer(device.queue.read_buffer(buffers[0]), dtype=torch.float32).reshape(shape)


def matmul(a, b, faulty=False):
    (M, K), N = a.shape, b.shape[1]
    return dispatch(MATMUL, faulty, (-(-N // 8), -(-M // 8)), (M, N), [M, K, N], a, b)


def layer_norm(x, faulty=False):
    return dispatch(LAYER_NORM, faulty, (len(x),), x.shape, [x.shape[1]], x)


# The tensors are on the host, so the profile must be named.
OPTIONS = {"profile": "webgpu", "raise_exception": False}


def check_matmul(kernel, **options):
    return pb.opcheck(kernel, torch.matmul, (torch.randn(9, 35), torch.randn(35, 12)), **OPTIONS, **options)


def check_layer_norm(kernel, **options):
    return pb.opcheck(
        kernel, torch.nn.LayerNorm(64, elementwise_affine=False), (torch.randn(4, 64),), **OPTIONS, **options
    )


CHECKS = {matmul: check_matmul, layer_norm: check_layer_norm}

if __name__ == "__main__":
    for kernel, check in CHECKS.items():
        print(check(kernel), check(partial(kernel, faulty=True)), sep="\n\n", end="\n\n")
