// What the compiler knows about the functions that it cannot see into, and small helpers.
#include "passes.h"

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfoMetadata.h>

using namespace llvm;

namespace ipv
{
namespace
{

constexpr const char *RUNTIME_PREFIX = "mpipmem_ipv_";

// Beyond the C library functions that LLVM itself knows.
constexpr const char *SYSTEM_FUNCTIONS =
    "raise kill getpid getppid sleep usleep nanosleep sched_yield time clock clock_gettime "
    "getrusage exit _exit _Exit abort __assert_fail __errno_location strerror close fsync creat "
    "rand_r erand48 nrand48 jrand48 hypot hypotf erf erfc tgamma lgamma fma fmaf lround llround "
    "lrint llrint remainder nextafter fdim scalbn ilogb cexp clog csqrt cpow carg __muldc3 "
    "__divdc3 __mulsc3 __divsc3 __printf_chk __fprintf_chk __isoc99_fscanf __ctype_b_loc "
    "omp_get_wtime omp_get_thread_num omp_get_num_threads omp_get_max_threads";

struct MessageRow {
    const char *functions;
    Message message;
};

// A reduction's result buffer is also its input, under MPI_IN_PLACE.
constexpr MessageRow MESSAGES[] = {
    {"Send Ssend Bsend Rsend Isend Issend Ibsend Irsend Sendrecv Gather Gatherv Allgather "
     "Allgatherv",
     {0, 1, 2, IPV_SENDS}},
    {"Reduce Allreduce Scan Exscan", {0, 2, 3, IPV_SENDS}},
    {"File_write File_write_all", {1, 2, 3, IPV_SENDS}},
    {"File_write_at File_write_at_all", {2, 3, 4, IPV_SENDS}},
    {"Recv", {0, 1, 2, IPV_RECEIVES}},
    {"Sendrecv", {5, 6, 7, IPV_RECEIVES}},
    {"Scatter", {3, 4, 5, IPV_RECEIVES}},
    {"Bcast Sendrecv_replace", {0, 1, 2, IPV_UPDATES}},
    {"Reduce Allreduce Scan Exscan", {1, 2, 3, IPV_UPDATES}},
};

bool takesCallback(const CallBase &call)
{
    return any_of(call.args(), [](const Value *argument) {
        return argument->getType()->isPointerTy() &&
               argument->getType()->getPointerElementType()->isFunctionTy();
    });
}

bool isKnownLibrary(const Function &function)
{
    static const TargetLibraryInfoImpl known(Triple(function.getParent()->getTargetTriple()));
    LibFunc which = NotLibFunc;
    StringRef name = function.getName();
    if (sharesMemory(name) || isOneOf(name, "MPI_Start MPI_Startall") ||
        name.startswith("MPI_Win_"))
        return false;
    return name.startswith("MPI_") || name.startswith("cblas_") ||
           isOneOf(name, SYSTEM_FUNCTIONS) || known.getLibFunc(name, which);
}

} // namespace

bool isOneOf(StringRef name, StringRef spaceSeparated)
{
    while (!spaceSeparated.empty()) {
        auto [word, rest] = spaceSeparated.split(' ');
        if (word == name)
            return true;
        spaceSeparated = rest;
    }
    return false;
}

Function *calledFunction(const CallBase &call)
{
    return dyn_cast<Function>(call.getCalledOperand()->stripPointerCasts());
}

StringRef calleeName(const Value &value)
{
    const auto *call = dyn_cast<CallBase>(&value);
    const Function *function = call ? calledFunction(*call) : nullptr;
    return function ? function->getName() : "";
}

Callee classify(const CallBase &call)
{
    const Function *function = calledFunction(call);
    if (call.isInlineAsm())
        return call.arg_empty() ? Callee::Inert : Callee::Opaque;
    if (!function)
        return Callee::Opaque;
    if (function->getName().startswith(RUNTIME_PREFIX) || function->getName() == MARKER)
        return Callee::Runtime;
    if (!function->isDeclaration() && !function->isInterposable())
        return Callee::Defined;
    if (call.doesNotAccessMemory() || call.onlyAccessesInaccessibleMemory() ||
        call.isLifetimeStartOrEnd() || function->getName().startswith("llvm.prefetch") ||
        function->getName().startswith("llvm.stack"))
        return Callee::Inert;
    if (function->isIntrinsic() || (isKnownLibrary(*function) && !takesCallback(call)))
        return Callee::Library;
    return Callee::Opaque;
}

SmallVector<Message, 2> messagesOf(const CallBase &call)
{
    SmallVector<Message, 2> messages;
    StringRef name = calleeName(call);
    if (classify(call) != Callee::Library || !name.consume_front("MPI_"))
        return messages;
    name.consume_back("_c");
    for (const MessageRow &row : MESSAGES)
        if (isOneOf(name, row.functions) && row.message.type < call.arg_size())
            messages.push_back(row.message);
    return messages;
}

bool communicates(const CallBase &call)
{
    StringRef name = calleeName(call);
    return (classify(call) == Callee::Opaque && !callsOpenMp(call)) ||
           (name.startswith("MPI_") &&
            !isOneOf(name, "MPI_Wtime MPI_Wtick MPI_Comm_rank MPI_Comm_size MPI_Abort"));
}

bool startsRequest(StringRef name)
{
    return (name.startswith("MPI_I") || name.startswith("MPI_Start") ||
            name.startswith("MPI_File_i")) &&
           !name.startswith("MPI_In") && !name.endswith("probe") && name != "MPI_Is_thread_main";
}

bool completesRequests(StringRef name)
{
    return isOneOf(name, "MPI_Wait MPI_Waitall MPI_Waitany MPI_Waitsome MPI_Test MPI_Testall "
                         "MPI_Testany MPI_Testsome");
}

bool sharesMemory(StringRef name)
{
    name.consume_back("_c");
    return (name.startswith("MPI_") && name.endswith("_init")) ||
           isOneOf(name, "MPI_Win_create MPI_Win_attach pthread_create thrd_create");
}

CallInst *callRuntime(IRBuilder<> &builder, StringRef name, Type *result,
                      ArrayRef<Value *> arguments)
{
    SmallVector<Value *, 5> values;
    SmallVector<Type *, 5> types;
    for (Value *argument : arguments) {
        values.push_back(argument->getType()->isPointerTy()
                             ? builder.CreatePointerCast(argument, builder.getInt8PtrTy())
                             : builder.CreateSExtOrTrunc(argument, builder.getInt64Ty()));
        types.push_back(values.back()->getType());
    }
    FunctionCallee callee = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
        (RUNTIME_PREFIX + name).str(),
        FunctionType::get(result ? result : builder.getVoidTy(), types, false));
    CallInst *call = builder.CreateCall(callee, values);
    call->setDoesNotThrow();
    return call;
}

std::string placeOf(const Instruction &instruction)
{
    // Optimization leaves some instructions without a line; their neighbours are near enough.
    const DILocation *location = instruction.getDebugLoc();
    for (const Instruction &other : *instruction.getParent())
        if (!location || location->getLine() == 0)
            location = other.getDebugLoc();
    if (!location)
        return instruction.getFunction()->getName().str();
    return (location->getFilename() + ":" + Twine(location->getLine())).str();
}

bool holdsPointers(Type *type)
{
    return type->isPointerTy() || any_of(type->subtypes(), holdsPointers);
}

bool alike(const Value *a, const Value *b)
{
    a = a->stripPointerCasts();
    b = b->stripPointerCasts();
    if (a == b)
        return true;
    const auto *x = dyn_cast<Instruction>(a);
    const auto *y = dyn_cast<Instruction>(b);
    if (!x || !y || x->getOpcode() != y->getOpcode() ||
        x->getNumOperands() != y->getNumOperands() ||
        !(isa<LoadInst>(x) || isa<GetElementPtrInst>(x) || isa<CastInst>(x)))
        return false;
    return std::equal(x->op_begin(), x->op_end(), y->op_begin(), alike);
}

Value *baseOf(Value *address)
{
    return getUnderlyingObject(address, 0);
}

} // namespace ipv
