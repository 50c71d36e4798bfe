// Starts a launch, and turns whatever goes wrong in it into a message for Python.
#include <setjmp.h>
#include <signal.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <initializer_list>

#include "core.h"

extern "C" uint3 threadIdx, blockIdx;

namespace emulator {
namespace {

sigjmp_buf escape;
struct sigaction previous_actions[NSIG];
pid_t launching_thread;

// CuPy flushes float32 denormals to zero and keeps float64 ones, but x86 has one switch for both.
// So an instruction that meets a denormal traps, and is stepped over with the switch set to suit.
constexpr u32 DEFAULT_MXCSR = 0x1F80, QUIET_DENORMALS = 0x0900, FLUSH = 0x8040, RAISED = 0x3F;
constexpr int SINGLE_STEP = 0x100;

bool involves_float32(const unsigned char* code) {
    int prefix = 0, map = 1, is_wide = 0;  // prefix: none, 66, F3, F2
    if (*code == 0xC5) {
        prefix = code[1] & 3, code += 2;
    } else if (*code == 0xC4) {
        map = code[1] & 31, prefix = code[2] & 3, is_wide = code[2] >> 7, code += 3;
    } else {
        for (; *code != 0x0F; code++)
            prefix = *code == 0x66 ? 1 : *code == 0xF3 ? 2 : *code == 0xF2 ? 3 : prefix;
        code++;
    }
    if (map == 2) return !is_wide;            // fused multiply-add
    return *code == 0x5A || prefix % 2 == 0;  // a conversion between the two, or ..ps and ..ss
}

void on_signal(int number, siginfo_t* info, void* context) {
    if (gettid() != launching_thread) {  // not a kernel's fault: let it recur for its own handler
        sigaction(number, &previous_actions[number], nullptr);
        return;
    }
    mcontext_t& machine = ((ucontext_t*)context)->uc_mcontext;
    const auto code = (const unsigned char*)machine.gregs[REG_RIP];
    u32& mxcsr = machine.fpregs->mxcsr;
    if (number == SIGTRAP) {
        mxcsr &= ~(QUIET_DENORMALS | FLUSH | RAISED);
        machine.gregs[REG_EFL] &= ~SINGLE_STEP;
    } else if (number == SIGFPE && info->si_code != FPE_INTDIV) {
        mxcsr |= QUIET_DENORMALS | (involves_float32(code) ? FLUSH : 0);
        machine.gregs[REG_EFL] |= SINGLE_STEP;
    } else if (number == SIGVTALRM) {
        fail(code + 1, "still running after %g s of CPU time", launch->cpu_seconds);
    } else {
        fail(code + 1, number == SIGFPE ? "integer division by zero" : "segmentation fault or trap");
    }
}

}  // namespace

void fail(const void* site, const char* format, ...) {
    const int n = snprintf(launch->fault, sizeof launch->fault, "block (%u, %u, %u), thread (%u, %u, %u): ",
                           blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    va_list values;
    va_start(values, format);
    vsnprintf(launch->fault + n, sizeof launch->fault - n, format, values);
    va_end(values);
    launch->fault_sites[0] = site;
    siglongjmp(escape, 1);
}

void trap(const char* reason) { fail(CALLER, "%s", reason); }

EXPORT void run_launch(Launch* request) {
    launch = request;
    launching_thread = gettid();
    reset_memory_checks();

    static char signal_stack[128 << 10];
    stack_t stack{signal_stack, 0, sizeof signal_stack}, previous_stack;
    sigaltstack(&stack, &previous_stack);
    const auto signals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGVTALRM};
    struct sigaction action {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : signals) sigaction(number, &action, &previous_actions[number]);

    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID, event.sigev_signo = SIGVTALRM;
    event._sigev_un._tid = launching_thread;
    timer_t timer;
    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    const long nanoseconds = launch->cpu_seconds * 1e9;
    const itimerspec limit{{}, {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};

    const u32 previous_mxcsr = __builtin_ia32_stmxcsr();
    if (!sigsetjmp(escape, true)) {
        timer_settime(timer, 0, &limit, nullptr);
        __builtin_ia32_ldmxcsr(DEFAULT_MXCSR & ~QUIET_DENORMALS);
        run_grid();
    }
    __builtin_ia32_ldmxcsr(previous_mxcsr);

    timer_delete(timer);
    for (int number : signals) sigaction(number, &previous_actions[number], nullptr);
    sigaltstack(&previous_stack, nullptr);
}

// Called by the checks that -fsanitize compiles in: each is a case where x86 and a GPU differ.
#define HANDLER(name, ...) \
    EXPORT void __ubsan_handle_##name##_abort(void*, long value) { fail(CALLER, __VA_ARGS__); }
HANDLER(type_mismatch_v1, "misaligned access at %#lx", value)
HANDLER(out_of_bounds, "out-of-bounds index %ld into an array of fixed size", value)
HANDLER(shift_out_of_bounds, "shift by a negative count, or by the type's width or more")
HANDLER(float_cast_overflow, "cast of NaN or an out-of-range float to an integer")

}  // namespace emulator
