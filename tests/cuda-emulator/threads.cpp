// Runs a grid block after block, and a block's threads as fibres.

// A fortified `longjmp` refuses to change stacks.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include "device.h"

Index threadIdx, blockIdx, gridDim;

namespace {

struct Fibre {
    jmp_buf paused;
    bool is_started, is_done;
    char stack[32 << 10];
} fibres[BLOCK];

struct Group {
    int alive, waiting, turn;
} groups[WARPS + 1];

jmp_buf scheduler;
const Work* body;

void give_way() {
    if (!_setjmp(fibres[threadIdx.x].paused)) _longjmp(scheduler, 1);
}

void live() {
    for (;; give_way()) {
        (*body)();
        fibres[threadIdx.x].is_done = true;
        for (Group* group : {&groups[threadIdx.x / WARP], &groups[WARPS]}) {
            group->alive--;
            // Others wait at a barrier that this thread has skipped.
            if (group->waiting > 0) abort();
        }
    }
}

// Only the first entry uses a context, since each change of one is a system call.
void resume(Fibre& fibre) {
    if (_setjmp(scheduler)) return;
    if (fibre.is_started) _longjmp(fibre.paused, 1);
    fibre.is_started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
    makecontext(&context, live, 0);
    setcontext(&context);
}

void run_block() {
    for (Group& group : groups) group = {WARP, 0, 0};
    groups[WARPS].alive = BLOCK;
    for (Fibre& fibre : fibres) fibre.is_done = false;
    while (groups[WARPS].alive > 0) {
        for (threadIdx.x = 0; threadIdx.x < BLOCK; threadIdx.x++) {
            if (!fibres[threadIdx.x].is_done) resume(fibres[threadIdx.x]);
        }
    }
}

}  // namespace

void barrier(int number) {
    Group& group = groups[number];
    int turn = group.turn;
    if (++group.waiting == group.alive) group = {group.alive, 0, turn + 1};
    while (group.turn == turn) give_way();
}

void run_grid(const Work& thread, Index blocks) {
    body = &thread;
    gridDim = blocks;
    for (blockIdx.z = 0; blockIdx.z < blocks.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < blocks.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < blocks.x; blockIdx.x++) run_block();
}
