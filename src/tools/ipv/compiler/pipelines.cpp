// Runs LLVM's own passes.
#include "analyses.h"
#include "passes.h"

#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Analysis/TypeBasedAliasAnalysis.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/Error.h>
#include <llvm/Transforms/Utils/BuildLibCalls.h>
#include <llvm/Transforms/Utils/CallPromotionUtils.h>
#include <llvm/Transforms/Utils/Local.h>

using namespace llvm;

namespace ipv
{
namespace
{

// These hoist what is invariant, tests included, and leave counted loops with one exit at the
// bottom. Nothing here vectorizes, unrolls, inlines, or changes floating-point results.
constexpr const char *ROTATE = "sroa,early-cse<memssa>,instcombine,simplifycfg<sink-common-insts>,"
                               "loop-mssa(licm,loop-rotate,licm)";
constexpr const char *CLEAN = "instcombine,simplifycfg";
constexpr const char *UNSWITCH =
    "loop-mssa(licm,simple-loop-unswitch<nontrivial>),simplifycfg,early-cse<memssa>";
constexpr const char *FINISH = "instcombine,loop-mssa(licm),loop(indvars),loop-simplify,lcssa";

constexpr int UNSWITCH_ROUNDS = 3;
constexpr unsigned MAX_GROWTH = 1500; // instructions that they may add before the next one starts

// The structure that this instruction reads a member of, or null.
Value *structureRead(Instruction &instruction)
{
    auto *load = dyn_cast<LoadInst>(&instruction);
    auto *member =
        load && load->isSimple() ? dyn_cast<GetElementPtrInst>(load->getPointerOperand()) : nullptr;
    if (!member || !member->hasAllConstantIndices() ||
        !member->getSourceElementType()->isStructTy() ||
        !cast<Constant>(member->getOperand(1))->isNullValue())
        return nullptr;
    return member->getPointerOperand();
}

bool mayChange(const Loop &loop, const LoadInst &load)
{
    TypeBasedAAResult types;
    SimpleAAQueryInfo query;
    return any_of(loop.blocks(), [&](const BasicBlock *block) {
        return any_of(*block, [&](const Instruction &other) {
            const auto *store = dyn_cast<StoreInst>(&other);
            return store ? types.alias(MemoryLocation::get(store), MemoryLocation::get(&load),
                                       query) != AliasResult::NoAlias
                         : other.mayWriteToMemory();
        });
    });
}

// LLVM leaves a->value inside the loop over rows, since all rows may be empty and `a` invalid. But
// one member of a structure can be read wherever another has been.
void hoistMembers(Function &function)
{
    DominatorTree dominators(function);
    LoopInfo loops(dominators);
    std::vector<Instruction *> reads;
    for (BasicBlock *block : inProgramOrder(function, loops))
        for (Instruction &instruction : *block)
            if (structureRead(instruction))
                reads.push_back(&instruction);
    for (Instruction *read : reads) {
        for (Loop *loop = loops.getLoopFor(read->getParent()); loop && loop->getLoopPreheader();
             loop = loop->getParentLoop()) {
            Instruction *before = loop->getLoopPreheader()->getTerminator();
            bool moved = false;
            auto provesValid = [&](Instruction *other) {
                return structureRead(*other) == structureRead(*read) &&
                       dominators.dominates(other, before);
            };
            if (none_of(reads, provesValid) || mayChange(*loop, *cast<LoadInst>(read)) ||
                !loop->makeLoopInvariant(read->getOperand(0), moved))
                break;
            read->moveBefore(before);
            read->dropUnknownNonDebugMetadata(LLVMContext::MD_tbaa);
        }
    }
}

unsigned sizeOf(ArrayRef<Function *> functions)
{
    unsigned size = 0;
    for (const Function *function : functions)
        size += function->getInstructionCount();
    return size;
}

// A prototype that differs from the definition, if only in name, hides the callee behind a cast.
// Only C++'s own functions throw.
void canonicalizeCalls(Function &function)
{
    std::vector<CallBase *> calls;
    for (Instruction &instruction : instructions(function))
        if (auto *call = dyn_cast<CallBase>(&instruction); call && calledFunction(*call))
            calls.push_back(call);
    for (CallBase *call : calls) {
        Function *callee = calledFunction(*call);
        if (!call->getCalledFunction() && !callee->isDeclaration() &&
            call->arg_size() == callee->arg_size() && isLegalToPromote(*call, callee))
            promoteCall(*call, callee);
        else if (isa<InvokeInst>(call) && callee->isDeclaration() && callee->doesNotThrow())
            changeToCall(cast<InvokeInst>(call));
    }
    removeUnreachableBlocks(function);
}

} // namespace

// The pass manager skips functions that are marked optnone.
void runPasses(ArrayRef<Function *> functions, const char *pipeline)
{
    Module &module = *functions.front()->getParent();
    SmallPtrSet<Function *, 8> chosen(functions.begin(), functions.end());
    std::vector<Function *> skipped;
    for (Function &function : module)
        if (!function.isDeclaration() && !function.hasOptNone() && !chosen.count(&function))
            skipped.push_back(&function);
    for (Function *function : skipped)
        function->addFnAttr(Attribute::OptimizeNone);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    std::string text = std::string("function(") + pipeline + ")";
    LLVMErrorRef error = LLVMRunPasses(wrap(&module), text.c_str(), nullptr, options);
    LLVMDisposePassBuilderOptions(options);
    if (error)
        throw Error{"mpipmem-ipv", toString(unwrap(error))};
    for (Function *function : skipped)
        function->removeFnAttr(Attribute::OptimizeNone);
}

void canonicalize(Module &module)
{
    TargetLibraryInfoImpl target{Triple(module.getTargetTriple())};
    std::vector<Function *> defined;
    for (Function &function : module) {
        StringRef name = function.getName();
        // The insides of C++'s streams and strings are better known by their calls.
        if (function.hasAvailableExternallyLinkage() && name.startswith("_Z") &&
            isStateless(name.str()))
            function.deleteBody();
        if (!function.isDeclaration())
            defined.push_back(&function);
        else if (name.startswith("MPI_"))
            function.setDoesNotThrow();
        else
            inferLibFuncAttributes(function, TargetLibraryInfo(target));
    }
    for (Function *function : defined)
        if (function->hasPersonalityFn() || any_of(instructions(*function), [](Instruction &any) {
                return isa<CallBase>(any) && !cast<CallBase>(any).getCalledFunction();
            }))
            canonicalizeCalls(*function);
    if (!defined.empty())
        runPasses(defined, "sroa");
}

void simplifyKernels(MainLoop &loop)
{
    // The guards of a stencil's inner loops must be hoisted even when its body is long.
    static const char *const tuning[] = {"mpipmem-ipv", "-unswitch-threshold=1000"};
    [[maybe_unused]] static const bool isTuned = cl::ParseCommandLineOptions(2, tuning);

    std::vector<Function *> functions{loop.function};
    append_range(functions, loop.callees);
    runPasses(functions, ROTATE);
    for (Function *function : functions)
        hoistMembers(*function);
    runPasses(functions, CLEAN);
    unsigned limit = sizeOf(functions) + MAX_GROWTH;
    for (int round = 0; round < UNSWITCH_ROUNDS && sizeOf(functions) <= limit; round++)
        runPasses(functions, UNSWITCH);
    runPasses(functions, FINISH);
}

} // namespace ipv
