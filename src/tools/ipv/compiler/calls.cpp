// What the compiler knows about the functions that it cannot see into, and small helpers.
#include "passes.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/Support/Regex.h>

#include <dlfcn.h>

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

constexpr const char *OUTPUT_FUNCTIONS =
    "printf fprintf sprintf snprintf vprintf vfprintf vsprintf vsnprintf dprintf __printf_chk "
    "__fprintf_chk __sprintf_chk __snprintf_chk __vfprintf_chk puts fputs putc fputc putchar "
    "fwrite "
    "write pwrite perror fflush fopen fopen64 open creat fclose close fsync access mkdir unlink "
    "remove rename strftime ctime localtime system";

constexpr const char *INPUT_FUNCTIONS =
    "getenv secure_getenv read pread fread __fread_chk fgets fgetc getc getchar getline scanf "
    "fscanf __isoc99_scanf __isoc99_fscanf mmap getrandom H5Dread H5Aread";

constexpr const char *STATEFUL_FUNCTIONS = "rand random drand48 lrand48 mrand48 strtok";

// The files of the C and C++ libraries are asked, so that no list of their functions is needed.
bool isInSystemLibrary(const std::string &name)
{
    static const std::array<void *, 4> libraries = {
        dlopen("libc.so.6", RTLD_LAZY), dlopen("libm.so.6", RTLD_LAZY),
        dlopen("libstdc++.so.6", RTLD_LAZY), dlopen("libgcc_s.so.1", RTLD_LAZY)};
    return any_of(libraries,
                  [&](void *library) { return library && dlsym(library, name.c_str()); });
}

bool isBlas(StringRef name)
{
    static const Regex fortran(
        "^(i[sdcz]amax|(sc|dz|[sdcz])(axpy|copy|scal|swap|dot[uc]?|nrm2|asum|"
        "rot|ger|(ge|gb|gt|sy|sb|sp|he|hb|tr|po|pb|pt|or|un|la)"
        "(mm|mv|sm|sv|sd|svd|sdd|ev[drx]?|tr[fis]|rk|qrf|ls|[gm]qr|nge|cpy)))_$");
    return name.startswith("cblas_") || name.startswith("LAPACKE_") || fortran.match(name);
}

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

bool isStateless(const std::string &function)
{
    StringRef name = function;
    if (readsOutside(name) || isOneOf(name, STATEFUL_FUNCTIONS) ||
        name.startswith("_ZNSt6thread15_M_start")) // which runs code that cannot be followed
        return false;
    for (const char *prefix : {"MPI_", "PMPI_", "ompi_", "omp_", "H5", "nc_put_", "ncmpi_put_"})
        if (name.startswith(prefix))
            return true;
    return name == "_GLOBAL_OFFSET_TABLE_" || isBlas(name) || isInSystemLibrary(function);
}

bool readsOutside(StringRef name)
{
    return isOneOf(name, INPUT_FUNCTIONS) || name.startswith("MPI_File_read") ||
           name.startswith("MPI_File_iread") || name.startswith("_ZNSi") ||
           name.startswith("_ZStrs") || name.startswith("_ZSt7getline");
}

bool allocates(StringRef name)
{
    return isOneOf(name, "malloc calloc realloc aligned_alloc memalign strdup") ||
           name.startswith("_Znw") || name.startswith("_Zna");
}

bool isOstream(Type *type)
{
    return structureName(type) == "class.std::basic_ostream";
}

bool isOutput(const CallBase &call)
{
    const Function *function = calledFunction(call);
    if (!function || !function->isDeclaration() || readsOutside(function->getName()))
        return false;
    return isOneOf(function->getName(), OUTPUT_FUNCTIONS) ||
           (function->getName().startswith("_Z") && isStateless(function->getName().str()) &&
            any_of(call.args(), [](const Value *argument) {
                Type *type = argument->getType();
                StringRef name =
                    type->isPointerTy() ? structureName(type->getPointerElementType()) : "";
                return name.startswith("class.std::") &&
                       (name.contains("stream") || name.contains("ios") || name.endswith("buf") ||
                        name.contains("locale"));
            }));
}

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
    if (function->getName().startswith("_Z") &&
        (isOutput(call) || function->getName().endswith("3nowEv")))
        return Callee::Library;
    if (function->isIntrinsic() || (isKnownLibrary(*function) && !takesCallback(call)))
        return Callee::Library;
    return Callee::Opaque;
}

SmallVector<Message, 2> messagesOf(const CallBase &call)
{
    SmallVector<Message, 2> messages;
    StringRef name = calleeName(call);
    if (!name.consume_front("MPI_") || classify(call) != Callee::Library)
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

std::string locationOf(const Instruction &instruction)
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

StringRef withoutNumber(StringRef symbol)
{
    auto [stem, number] = symbol.rsplit('.');
    return !number.empty() && all_of(number, isDigit) ? withoutNumber(stem) : symbol;
}

StringRef structureName(Type *type)
{
    auto *structure = dyn_cast<StructType>(type);
    return structure && structure->hasName() ? withoutNumber(structure->getName()) : "";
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
