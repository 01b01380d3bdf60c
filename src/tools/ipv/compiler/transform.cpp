// Transforms the marked loops of a module: first makes each resumable, then simplifies it until its
// kernels can be described, and sends their accesses to the right versions.
#include "analyses.h"
#include "passes.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Core.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Analysis/TypeBasedAliasAnalysis.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/Error.h>
#include <llvm/Support/xxhash.h>

using namespace llvm;

namespace ipv
{
namespace
{

// These hoist what is invariant, tests included, and leave counted loops with one exit at the
// bottom. Nothing here vectorizes, unrolls, inlines, or changes floating-point results.
constexpr const char *ROTATE = "function(sroa,early-cse<memssa>,instcombine,"
                               "simplifycfg<sink-common-insts>,loop-mssa(licm,loop-rotate,licm))";
constexpr const char *SIMPLIFY =
    "function(instcombine,simplifycfg,"
    "repeat<3>(loop-mssa(licm,simple-loop-unswitch<nontrivial>),simplifycfg,early-cse<memssa>),"
    "instcombine,loop-mssa(licm),loop(indvars),loop-simplify,lcssa)";

void runPasses(Module &module, const char *pipeline)
{
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(wrap(&module), pipeline, nullptr, options);
    LLVMDisposePassBuilderOptions(options);
    if (error)
        throw Error{"mpipmem-ipv", toString(unwrap(error))};
}

std::unique_ptr<Module> link(const std::vector<std::string> &inputs, LLVMContext &context)
{
    std::unique_ptr<Module> linked;
    for (const std::string &input : inputs) {
        LLVMMemoryBufferRef buffer = nullptr;
        LLVMModuleRef module = nullptr;
        char *problem = nullptr;
        if (LLVMCreateMemoryBufferWithContentsOfFile(input.c_str(), &buffer, &problem))
            throw Error{input, problem};
        bool failed = LLVMParseBitcodeInContext2(wrap(&context), buffer, &module);
        LLVMDisposeMemoryBuffer(buffer);
        if (failed || (linked && LLVMLinkModules2(wrap(linked.get()), module)))
            throw Error{"mpipmem-ipv", "the sources cannot be linked together"};
        if (!linked)
            linked.reset(unwrap(module));
    }
    return linked;
}

std::vector<CallInst *> findMarkers(Module &module)
{
    std::vector<CallInst *> markers;
    for (Function &function : module)
        for (Instruction &instruction : instructions(function))
            if (calleeName(instruction) == MARKER)
                markers.push_back(cast<CallInst>(&instruction));
    return markers;
}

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

bool leavesLoop(const Instruction &instruction)
{
    return isOneOf(calleeName(instruction), "mpipmem_ipv_end mpipmem_ipv_abandon");
}

// What runs between the runtime's start and its end. Optimization may have moved some of an
// iteration out of the loop proper.
Blocks findRegion(Instruction &start)
{
    Blocks region;
    region.insert(start.getParent()->splitBasicBlock(start.getNextNode()));
    for (size_t i = 0; i < region.size(); i++) {
        auto leave = find_if(*region[i], leavesLoop);
        if (leave != region[i]->end())
            region[i]->splitBasicBlock(leave->getNextNode());
        else
            region.insert(succ_begin(region[i]), succ_end(region[i]));
    }
    return region;
}

void versionInPlace(MainLoop &loop)
{
    if (!loop.start)
        return; // the loop turned out to be dead code
    Blocks unordered = findRegion(*cast<Instruction>(loop.start));
    Analyses analyses(*loop.host);
    Blocks region = inProgramOrder(*loop.host, analyses.loops);
    region.remove_if([&](BasicBlock *block) { return !unordered.count(block); });
    std::vector<Kernel> kernels = findKernels(region, analyses);
    judgeArrays(loop, kernels, analyses);
    if (none_of(loop.arrays, [](const Array &array) { return array.copyReason.empty(); }))
        return;
    dropUnrelated(loop, kernels);
    redirect(region, kernels, analyses);
    for (Function *callee : loop.callees) {
        Analyses inCallee(*callee);
        Blocks blocks = inProgramOrder(*callee, inCallee.loops);
        redirect(blocks, findKernels(blocks, inCallee), inCallee);
    }
}

std::string report(const MainLoop &loop)
{
    std::string text;
    for (const Array &array : loop.arrays) {
        std::string verdict = array.verdict;
        if (!array.copyReason.empty())
            verdict += (verdict.empty() ? "copied: " : "; copied: ") + array.copyReason;
        if (array.call)
            text += loop.place + ": " + array.name + ": " + verdict + "\n";
    }
    for (const std::string &note : loop.notes)
        text += loop.place + ": " + note + "\n";
    return text;
}

} // namespace

std::string transform(const std::vector<std::string> &inputs, const std::string &source,
                      const std::string &output, bool keepDebugInfo)
{
    // The guards of a stencil's inner loops must be hoisted even when its body is long.
    static const char *const tuning[] = {"mpipmem-ipv", "-unswitch-threshold=1000"};
    [[maybe_unused]] static const bool isTuned = cl::ParseCommandLineOptions(2, tuning);

    LLVMContext context;
    std::unique_ptr<Module> module = link(inputs, context);
    runPasses(*module, "function(sroa)");
    exposeRegions(*module);
    std::vector<CallInst *> markers = findMarkers(*module);
    std::vector<MainLoop> loops;
    SmallPtrSet<Function *, 8> registered;
    loops.reserve(markers.size());
    for (CallInst *marker : markers)
        loops.push_back(findLoop(*marker));
    runPasses(*module, "function(sroa)"); // frees the variables whose addresses went to callees
    for (MainLoop &loop : loops) {
        refreshBlocks(loop);
        rejectUnresumable(loop);
        rejectUnresumableThreads(loop);
    }
    for (MainLoop &loop : loops)
        registerLocals(*loop.host, registered);
    for (MainLoop &loop : loops)
        makeResumable(loop, xxHash64(source));
    runPasses(*module, ROTATE);
    for (Function &function : *module)
        if (!function.isDeclaration())
            hoistMembers(function);
    runPasses(*module, SIMPLIFY);

    std::string text;
    for (MainLoop &loop : loops) {
        versionInPlace(loop);
        text += report(loop);
    }
    if (!keepDebugInfo)
        StripDebugInfo(*module);
    if (verifyModule(*module, &errs()))
        throw Error{"mpipmem-ipv", "the transformed program is invalid; this is a bug in mpipmem"};
    if (LLVMWriteBitcodeToFile(wrap(module.get()), output.c_str()))
        throw Error{output, "cannot be written"};
    return text;
}

} // namespace ipv
